"""Keeps personal data and secrets out of a program's own logs."""

import logging

from langmem_tools.domain.pii import as_detector
from langmem_tools.domain.secrets import find_secrets, redact

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys()


class RedactingFilter(logging.Filter):
    """Redacts a record's message, traceback and extra text. Add it to a handler.

    `detector` is what `MemoryEngine` takes as `pii_detector`.
    """

    def __init__(self, detector: object = None) -> None:
        super().__init__()
        self._detect = as_detector(detector)

    def filter(self, record: logging.LogRecord) -> bool:
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):
            # Left alone, logging would report this mistake with the arguments unredacted.
            message = f"{record.msg} {record.args}"
        if (redacted := self._redacted(message)) != message:
            record.msg, record.args = redacted, None
        if record.exc_info:
            trace = record.exc_text or logging.Formatter().formatException(record.exc_info)
            record.exc_text = self._redacted(trace)
            if record.exc_text != trace:
                record.exc_info = None
        for name in {*(vars(record).keys() - _STANDARD_FIELDS), "stack_info"}:
            if isinstance(value := getattr(record, name), str):
                setattr(record, name, self._redacted(value))
        return True

    def _redacted(self, text: str) -> str:
        return redact(text, [*find_secrets(text), *self._detect(text)])
