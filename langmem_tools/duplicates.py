"""Telling a restatement from a new fact, and finding what a new fact may contradict.

Vectors cannot tell the first: "100 requests an hour" and "1000 requests an hour" have a cosine
of 0.95. So a restatement may differ only in spelling, and anything merely close is "related".
"""

import functools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from langmem_tools.embedding import Embedder
from langmem_tools.ranking.dates import DAY, MONTH, MONTHS
from langmem_tools.ranking.indexes import Floats, VectorIndex, searchable_text
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.words import ATTITUDES, NUMBER_WORDS, terms
from langmem_tools.shelf import Mask, Shelf

_MAX_RELATED = 3
# Cosines on the built-in model's scale, from which two memories count as related.
_CLOSE = 0.45
_CLOSE_WITH_A_SHARED_WORD = 0.3
_ROWS_AT_ONCE = 128

_QUOTED = re.compile(r'(`[^`]*`|"[^"]*")')
_FINAL_STOP = re.compile(r"(?<=[^\s./\\])[.。]$|(?<=[^\W\d])[!！]+$")
_CASE_MATTERS = re.compile(
    r"[/\\_=$%@]|\w\.\w|^[-.]\w"  # paths, variables, file names and flags
    r"|^[a-z]+[A-Z]|^(?=.*\d)(?=.*[a-z]).+[A-Z]"  # camelCase and codes such as x7Kq
    r"|^[\d.]*[kKmMgGtT]i?(?:[bB](?:ps)?|Wh?)\W*$|^\d+[mM]$|^(?:US|IT|WHO)\W*$"  # Mb, MB, 5m, 5M
)
_SPELLED_OUT = {
    **NUMBER_WORDS,
    **{f"{word}'s": f"{word} is" for word in ("it", "that", "there")},
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "&": "and",
}
_ENDINGS = {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'ll": " will"}
_DATES = (
    re.compile(rf"(?<!\S){DAY} (?:of )?{MONTH}(?:,? (?P<year>\d{{4}})\b)?"),
    re.compile(rf"(?<!\S){MONTH} {DAY}(?![:.,]\d)(?:,? (?P<year>\d{{4}})\b)?"),
    re.compile(r"(?<!\S)(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)(?![^\s,;])"),
)
_DIGIT = re.compile(r"\d")
_MAY_HOLD_A_DATE = re.compile("|".join([r"-\d\d-", *(name for name in MONTHS if len(name) == 3)]))
_CLOCK = re.compile(r"(?<=\d) (?=[ap]m\b)")


def restatement_key(text: str) -> str:
    """A key that two texts share only if they make the same statement."""
    text = unicodedata.normalize("NFC", text).strip()
    if ":\n" in text or "```" in text:  # Code, in which spacing and case are meaning.
        return text
    text = text.replace("’", "'").replace("“", '"').replace("”", '"')
    text = text[:-5] + _FINAL_STOP.sub("", text[-5:])
    if text.isupper() and " " in text:
        text = " ".join(w if _CASE_MATTERS.search(w) else w.lower() for w in text.split())
    parts = _QUOTED.split(text.removeprefix("The "))
    parts[::2] = map(_plain_spelling, parts[::2])
    return " ".join(parts) or text


def _plain_spelling(text: str) -> str:
    text = " ".join([_plain_word(word) for word in text.split() if word != "the"])
    if not _DIGIT.search(text):
        return text
    if _MAY_HOLD_A_DATE.search(text):
        for spelling in _DATES:
            text = spelling.sub(_plain_date, text)
    return _CLOCK.sub("", text)


@functools.lru_cache(maxsize=1 << 14)
def _plain_word(word: str) -> str:
    if _CASE_MATTERS.search(word):
        return word
    # Not casefold, to which Maße (measures) and Masse (mass) are one word.
    word = word.lower()
    if word in _SPELLED_OUT:
        return _SPELLED_OUT[word]
    for ending, spelled_out in _ENDINGS.items():
        if word.endswith(ending):
            return word.removesuffix(ending) + spelled_out
    return word


def _plain_date(date: re.Match[str]) -> str:
    month = MONTHS.get(date["month"]) or int(date["month"])
    return f"<day {int(date['day'])} month {month} year {date['year']}>"


def find_related(
    shelf: Shelf, slots: Sequence[int], mask: Mask, embedder: Embedder
) -> list[list[int]]:
    """For each of `slots`, up to three earlier slots in `mask` that it may contradict or repeat."""
    if not len(slots) or not mask[: max(slots)].any():
        return [[] for _ in slots]
    calibration = embedder.calibration()
    vectors = shelf.index(VectorIndex).vectors
    related = []
    for start in range(0, len(slots), _ROWS_AT_ONCE):
        batch = list(slots[start : start + _ROWS_AT_ONCE])
        directions, earlier = calibration.direction(vectors[batch]), vectors[: max(batch)]
        # For one save, BLAS's threads would cost the next embedding more than they gain here.
        table = np.vecdot(earlier, directions)[None] if len(batch) == 1 else directions @ earlier.T
        for slot, row in zip(batch, table, strict=True):
            related.append(_closest(shelf, slot, row[:slot], mask, trusted=calibration.reliable))
    return related


def _closest(shelf: Shelf, slot: int, cosines: Floats, mask: Mask, *, trusted: bool) -> list[int]:
    close = np.flatnonzero((cosines >= _CLOSE_WITH_A_SHARED_WORD) & mask[:slot])
    best = close[highest(cosines[close], _MAX_RELATED)].tolist()
    return [
        other
        for other in sorted(best, key=lambda other: -cosines[other])
        if (trusted and cosines[other] >= _CLOSE) or _terms(shelf, slot) & _terms(shelf, other)
    ]


def _terms(shelf: Shelf, slot: int) -> set[str]:
    return terms(searchable_text(shelf.entries[slot].record)) - ATTITUDES
