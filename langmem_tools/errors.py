"""The errors this package raises. No message ever holds a memory's text."""

from collections.abc import Iterator
from contextlib import contextmanager


class LangmemToolsError(Exception):
    """The base of every error below."""


class InvalidInputError(LangmemToolsError, ValueError):
    """An argument was refused and nothing was written. Tools pass this on to the model."""


class ConflictError(InvalidInputError):
    """A memory has changed since the caller read it, and nothing was written."""


class ForbiddenError(InvalidInputError):
    """A write to a scope that is not among the caller's `writable_scopes`."""


class NotFoundError(LangmemToolsError, LookupError):
    """No memory with that id is the caller's to see. Tools pass this on to the model."""


class ConfigurationError(LangmemToolsError):
    """The engine or an adapter is set up wrongly; only the developer can fix it."""


class StoreError(LangmemToolsError):
    """The store cannot be opened, read or written."""


class EmbedderError(StoreError):
    """An embedder raised an error of its own, which is this one's `__cause__`."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This needs the {extra!r} extra, langmem-tools[{extra}]: "
            f'run `pip install ".[{extra}]"` in a clone of the project.',
            name=error.name,
        ) from error
