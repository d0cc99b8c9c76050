"""The errors this package raises. No message ever holds a memory's text."""


class LangmemToolsError(Exception):
    """The base of every error below."""


class InvalidInputError(LangmemToolsError, ValueError):
    """An argument was refused and nothing was written. Tools pass this on to the model."""


class NotFoundError(LangmemToolsError, LookupError):
    """No memory with that id is the caller's to see. Tools pass this on to the model."""


class ConfigurationError(LangmemToolsError):
    """The engine or an adapter is set up wrongly; only the developer can fix it."""


class StoreError(LangmemToolsError):
    """The store cannot be opened, read or written."""
