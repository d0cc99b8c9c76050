"""Small tools that many tests share."""

import re
import socket
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent


class Clock:
    """A clock that moves only when told to."""

    def __init__(self):
        self.now = datetime(2025, 3, 14, 12, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **delta):
        self.now += timedelta(**delta)


def cheap_embedder(texts):
    """A bag of hashed words, for tests about volume."""
    vectors = np.zeros((len(texts), 32), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            code = zlib.crc32(word.encode())
            vector[code % 32] += 1 if code & 64 else -1
        vector[0] += 0.01
    return vectors


def files_holding(folder, needle):
    """The names of the files under a folder whose bytes hold a string or bytes."""
    data = needle.encode() if isinstance(needle, str) else needle
    return [path.name for path in folder.rglob("*") if path.is_file() and data in path.read_bytes()]


def contents(results):
    """The texts of records, matches or forget matches."""
    return [getattr(result, "memory", result).content for result in results]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def code_in(page, language="python"):
    """The fenced blocks of one language in a Markdown file of the project."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
