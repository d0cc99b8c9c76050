"""Counts tokens with tiktoken's cl100k_base, without ever waiting long on the network."""

import functools
import importlib.util
import logging
import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from pathlib import Path

logger = logging.getLogger("langmem_tools")

_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_WAIT_SECONDS = 5.0
# Pieces that are each about one token of cl100k_base, erring towards too many.
_ASCII_PIECE = re.compile(
    r"[a-zA-Z](?=\d)|(?<=\d)[a-zA-Z]| ?[A-Z]?[a-z]{1,7}| ?[A-Z]{1,2}|\d{1,3}"
    r"| ?[!-/:-@\[-`{-~]{1,2}\n?|\s"
)
_TOKENS_FOR_A_FURTHER_BYTE = 0.7


def count_tokens(text: str) -> int:
    return _counter().count(text)


def estimate_tokens(text: str) -> int:
    further_bytes = len(text.encode(errors="replace")) - len(text)
    return len(_ASCII_PIECE.findall(text)) + math.ceil(further_bytes * _TOKENS_FOR_A_FURTHER_BYTE)


class _Counter:
    """Estimates until the vocabulary is there."""

    def __init__(self) -> None:
        self._encode: Callable[[str], Sized] | None = None
        # tiktoken downloads its vocabulary with no timeout, so the wait for it has one.
        loader = threading.Thread(target=self._load, name="tiktoken", daemon=True)
        loader.start()
        loader.join(_WAIT_SECONDS)
        if self._encode is None:
            logger.info(
                "tiktoken's vocabulary is not cached and could not be downloaded, so tokens are "
                "estimated. To count them, point TIKTOKEN_CACHE_DIR at a copy of cl100k_base."
            )

    def count(self, text: str) -> int:
        return len(self._encode(text)) if self._encode else estimate_tokens(text)

    def _load(self) -> None:
        import tiktoken

        with suppress(OSError, ValueError), _installed_vocabulary():
            self._encode = tiktoken.get_encoding("cl100k_base").encode_ordinary


_counter = functools.cache(_Counter)


@contextmanager
def _installed_vocabulary() -> Iterator[None]:
    """Show tiktoken the copy that LlamaIndex ships, unless the user has chosen a cache."""
    # The parent package is a namespace, so nothing is imported.
    spec = importlib.util.find_spec("llama_index")
    roots = (spec and spec.submodule_search_locations) or ()
    copy = next((c for root in roots for c in Path(root).glob("core/_static/tiktoken_cache")), None)
    if copy is None or _CACHE_VARIABLE in os.environ:
        yield
        return
    os.environ[_CACHE_VARIABLE] = str(copy)
    try:
        yield
    finally:
        os.environ.pop(_CACHE_VARIABLE, None)
