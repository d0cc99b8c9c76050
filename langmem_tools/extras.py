"""Explains a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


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
