"""Counts tokens as OpenAI's cl100k_base does.

tiktoken would download the vocabulary on first use, with no timeout, so the package ships a copy.
"""

import functools
import gzip
import itertools
from binascii import a2b_base64
from importlib.resources import files

import tiktoken

# How cl100k_base splits a text before it looks the pieces up.
_PIECES = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


def count_tokens(text: str) -> int:
    return len(_encoding().encode_ordinary(text))


@functools.cache
def _encoding() -> tiktoken.Encoding:
    data = files(__package__).joinpath("cl100k_base.tiktoken.gz").read_bytes()
    # Each line is a token in base64, and its rank. The ranks count up from 0.
    tokens = map(a2b_base64, gzip.decompress(data).split()[::2])
    ranks = dict(zip(tokens, itertools.count()))
    return tiktoken.Encoding(
        "cl100k_base", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={}
    )
