"""Makes stored text safe to show: in a terminal, a notebook, a file or a prompt."""

import json
import re

# Control codes but for tab and line feed, marks that reorder or hide text, and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def printable(text: str) -> str:
    """Text in which whatever would hide text or drive a terminal is spelled out, as in JSON."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    return r"\u007f" if match[0] == "\x7f" else json.dumps(match[0])[1:-1]
