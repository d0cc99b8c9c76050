"""Telling one statement in two spellings from two statements.

Vectors cannot: "100 requests an hour" and "1000 requests an hour" have a cosine of 0.95.
"""

import functools
import re
import unicodedata

from langmem_tools.language.dates import DAY, MONTH, MONTHS
from langmem_tools.language.english import NUMBER_WORDS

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
