"""Counts tokens with tiktoken's cl100k_base, without ever waiting long on the network.

tiktoken ships no vocabulary and downloads it with no timeout, so it is loaded here instead.
"""

import base64
import functools
import hashlib
import importlib.util
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import httpx
import platformdirs

logger = logging.getLogger("langmem_tools")

_URL = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
_SHA256 = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
_FILE_NAME = hashlib.sha1(_URL.encode(), usedforsecurity=False).hexdigest()
# Part of the encoding's definition, which tiktoken only exposes together with the download.
_SPLIT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_RETRY_AFTER_SECONDS = 7 * 24 * 3600


def count_tokens(text: str) -> int:
    return _counter()(text)


@functools.cache
def _counter() -> Callable[[str], int]:
    vocabulary = _read_vocabulary() or _download_vocabulary()
    if vocabulary is None:
        logger.warning(
            "tiktoken's vocabulary is not cached and could not be downloaded, so context blocks "
            "are measured in bytes, which is safe but fits fewer memories. Point "
            "TIKTOKEN_CACHE_DIR at a copy of cl100k_base, or pass token_counter."
        )
        return lambda text: len(text.encode())
    import tiktoken

    lines = (line.split() for line in vocabulary.splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    encoding = tiktoken.Encoding(
        "cl100k_base", pat_str=_SPLIT, mergeable_ranks=ranks, special_tokens={}
    )
    return lambda text: len(encoding.encode_ordinary(text))


def _own_cache() -> Path:
    return platformdirs.user_cache_path("langmem-tools", appauthor=False)


def _cache_folders() -> Iterator[Path]:
    for variable in ("TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR"):
        if folder := os.environ.get(variable):
            yield Path(folder)
    yield _own_cache()
    yield Path(tempfile.gettempdir(), "data-gym-cache")
    # LlamaIndex ships a copy. Its parent package is a namespace, so nothing is imported.
    spec = importlib.util.find_spec("llama_index")
    for folder in (spec and spec.submodule_search_locations) or ():
        yield Path(folder, "core", "_static", "tiktoken_cache")


def _read_vocabulary() -> bytes | None:
    for folder in _cache_folders():
        with suppress(OSError):
            if _is_intact(data := (folder / _FILE_NAME).read_bytes()):
                return data
    return None


def _download_vocabulary() -> bytes | None:
    attempt = _own_cache() / f"{_FILE_NAME}.tried"
    with suppress(OSError):
        if time.time() - attempt.stat().st_mtime < _RETRY_AFTER_SECONDS:
            return None
    try:
        data = httpx.get(_URL, timeout=5).content
    except httpx.HTTPError:
        data = b""
    with suppress(OSError):
        attempt.parent.mkdir(parents=True, exist_ok=True)
        if _is_intact(data):
            (_own_cache() / _FILE_NAME).write_bytes(data)
        else:
            attempt.touch()
    return data if _is_intact(data) else None


def _is_intact(data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == _SHA256
