"""Cutting a long text into pieces that a sentence model reads whole."""

import re

# About 150 tokens. Counted in UTF-8 bytes, which follow tokens across scripts better than
# characters do.
WINDOW_BYTES = 640

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


def sentences(text: str) -> list[str]:
    """The text's sentences and lines, with any that is longer than a window cut up."""
    return [part for sentence in _SENTENCE_END.split(text) for part in _cut(sentence)]


def windows(text: str) -> list[str]:
    """The text itself if it is short, else runs of whole sentences that cover it."""
    if _size(text) <= WINDOW_BYTES:
        return [text]
    *body, ending = sentences(text) or [""]
    packed: list[str] = []
    for sentence in body:
        if packed and _size(packed[-1]) + _size(sentence) < WINDOW_BYTES:
            packed[-1] += " " + sentence
        else:
            packed.append(sentence)
    # A text's conclusion, or a prompt's question, would be diluted by what comes before it.
    return [*packed, ending]


def _cut(sentence: str) -> list[str]:
    if _size(sentence) <= WINDOW_BYTES:
        return [sentence.strip()] if sentence.strip() else []
    middle = len(sentence) // 2
    space = sentence.find(" ", middle, middle + 40)
    at = middle if space < 0 else space
    return _cut(sentence[:at]) + _cut(sentence[at:])


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
