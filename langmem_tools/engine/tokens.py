"""Counts tokens as OpenAI's cl100k_base does.

tiktoken would download the vocabulary on first use, with no timeout, so the package ships a copy.
"""

import functools
import gzip
import itertools
from importlib.resources import files

import tiktoken

# How cl100k_base splits a text before it looks the pieces up.
_PIECES = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
# The file has the tokens in the order of their ranks, with these bytes between them.
_SEPARATOR = b"\xfe\xff"


def count_tokens(text: str) -> int:
    return len(_encoding().encode_ordinary(text))


@functools.cache
def _encoding() -> tiktoken.Encoding:
    data = gzip.decompress(files(__package__).joinpath("cl100k_base.gz").read_bytes())
    ranks = dict(zip(data.split(_SEPARATOR), itertools.count()))
    encoding = tiktoken.Encoding(
        "cl100k_base", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={}
    )
    # The encoding counts with a copy of its own, but would keep these 12 MB alive too.
    ranks.clear()
    return encoding
