"""Words and dates in other languages than English, from maintained data.

Endings are Snowball's, and the words for dates are CLDR's, as dateparser ships them. A date is
put into English, so that one reader serves every language.
"""

import functools
import importlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langmem_tools.language.detection import has_english_words, languages_of
from langmem_tools.language.english import MONTH_NAMES, WEEKDAYS
from langmem_tools.language.words import Word, fold_word, is_unspaced, stem, terms, words

# Stems are marked, so that none is taken for a word that is spelt like it.
_STEM_MARK = "~"
# A word does not show which of these it is in, and a short text hardly does. So it gets them all.
_LATIN_STEMMERS = ("spanish", "french", "german", "portuguese", "italian")
_STEMMER_OF_SCRIPT = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}
_STEMMER_OF_SCRIPT |= {"DEVANAGARI": "hindi", "TAMIL": "tamil", "ARMENIAN": "armenian"}
_SHORTEST_STEM = 3
# Snowball has no Hebrew. These letters are its article, prepositions and "and".
_HEBREW_PREFIXES = re.compile(rf"^[ובלכמשה]+(?=\w{{{_SHORTEST_STEM}}})")
# Stemming five times over is slow, so a text with one of these is not stemmed.
_MOSTLY_ENGLISH = re.compile(r" (?:the|and|with|you|is|of|to|at|by) ")
# The published lists go on to words such as "work", but those are longer than this.
_LONGEST_STOP_WORD = 5
# Words for "and". Those that mean something else in another language go by their own.
AND = "y e ed et und och og és ve và și şi oraz и і й та και और و"
AND_IN = {"nl": "en", "fi": "ja", "cs": "a", "sk": "a", "id": "dan", "ms": "dan"}
AND_IN |= dict.fromkeys(["pl", "hr", "ca"], "i")


def search_terms(text: str) -> set[str]:
    """The terms by which a text is found: its `terms`, and its stems unless it is English."""
    return terms(text) | foreign_stems(text)


def foreign_stems(text: str) -> set[str]:
    if text.isascii() and (_MOSTLY_ENGLISH.search(text) or has_english_words(text)):
        return set()
    return set(filter(None, (stem_of(word.text) for word in words(text))))


def is_stem(term: str) -> bool:
    return term.startswith(_STEM_MARK)


def content_words(text: str, languages: Sequence[str]) -> list[Word]:
    """The text's `words`, in which these languages' stop words have no terms."""
    said, stop_words = words(text), frozenset().union(*map(_stop_words, languages))
    if len(said) == 1 or not stop_words:
        return said
    return [w._replace(terms=()) if fold_word(w.text) in stop_words else w for w in said]


def with_stems(said: Sequence[Word]) -> list[Word]:
    """Words that also match their other forms."""
    return [
        word._replace(terms=(*word.terms, own))
        if word.terms and (own := stem_of(word.text))
        else word
        for word in said
    ]


@functools.lru_cache(maxsize=1 << 14)
def stem_of(word: str) -> str | None:
    """What a word's forms have in common, as a term. None for a figure, an id and the like."""
    # French and Italian join the article with an apostrophe.
    word = re.split("['’]", word)[-1]
    if is_unspaced(word) or len(word) < _SHORTEST_STEM or re.search(r"[-\d_./@]", word):
        return None
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script == "LATIN":
        return _STEM_MARK + _shortest_stem(fold_word(word))
    if script == "HEBREW":
        return _STEM_MARK + _HEBREW_PREFIXES.sub("", word)
    stemmer = _STEMMER_OF_SCRIPT.get(script)
    # Snowball takes Arabic's article off, but not an "and" before it.
    word = re.sub("^و(?=ال)", "", word.lower())
    return _STEM_MARK + stem(word, stemmer) if stemmer else None


def _shortest_stem(word: str) -> str:
    """Cut until no stemmer cuts any more, so that every form ends at the same place."""
    while True:
        stems = [own for name in _LATIN_STEMMERS if len(own := stem(word, name)) >= _SHORTEST_STEM]
        shortest = min(stems, key=len, default=word)
        if len(shortest) >= len(word):
            return word
        word = shortest


@functools.cache
def _stop_words(language: str) -> frozenset[str]:
    import stop_words

    listed = stop_words.safe_get_stop_words(language)
    return frozenset(fold_word(word) for word in listed if len(word) <= _LONGEST_STOP_WORD)


# Dates

# Stands for any word that is no part of a date.
_OTHER = "·"
_RELATIVE = {
    "2 day ago": "day before yesterday",
    "1 day ago": "yesterday",
    "0 day ago": "today",
    "in 1 day": "tomorrow",
    "in 2 day": "day after tomorrow",
}
_UNITS = ("week", "month", "year")
_SIDES = {"1 {} ago": "last", "0 {} ago": "this", "in 1 {}": "next"}
_RELATIVE |= {key.format(unit): f"{side} {unit}" for key, side in _SIDES.items() for unit in _UNITS}
# Everyday spellings that the data lacks.
_ALSO = {
    "es": {"pasado mañana": "day after tomorrow", "que viene": "next"},
    "pt": {"depois de amanhã": "day after tomorrow", "que vem": "next"},
    "it": {"dopodomani": "day after tomorrow"},
    "ja": {"あした": "tomorrow", "あさって": "day after tomorrow"},
    "ko": {"모레": "day after tomorrow"},
}
# In Spanish and German, the word for tomorrow is also that for the morning.
_MORNING = re.compile(r"\b(?:(?:la|esta|cada|una|media) mañana|(?:guten|jeden|heute|am) morgen)\b")
_NUMBERED_DATE = re.compile(r"(?:(\d{4}) ?[年년] ?)?(\d\d?) ?[月월](?: ?(\d\d?) ?[日号號일])?")
_CLOCK = re.compile(r"(?<![\d:])([01]?\d|2[0-3]) ?(?:[:h時点시]|uhr) ?([0-5]\d)?(?![\d間간]|[a-z])")
_SIDE_AFTER_ITS_NOUN = re.compile(rf"\b({'|'.join([*WEEKDAYS, *_UNITS])}) (last|next)\b(?! \w)")
_DAY_AND_DOT = re.compile(r"(?<=\d)(?:\.|er|º|°|-?го)(?= |$)")
_TOKEN = re.compile(r"\0[^\0]*\0|\d[\d/.:-]*\d|\d|[^\W\d]+")


class _DateWords(NamedTuple):
    """One language's words for dates, in lower case."""

    phrases: re.Pattern[str]
    english: dict[str, str]
    # Such as "hace 3 días", each with its English.
    counted: list[tuple[re.Pattern[str], str]]
    # The stems of "last" and "next", in any gender or case.
    sides: dict[str | None, str]
    # Words that may stand within a date, such as "de".
    joining: frozenset[str]


def dates_in_english(text: str) -> str | None:
    """A foreign text with its dates put into English, and a dot for each other word.

    None for English. "Cita el 3 de marzo" gives "· · 3 march".
    """
    if not (languages := languages_of(text)):
        return None
    if {"ja", "zh"} & set(languages):  # A few characters may be either.
        languages = ["ja", "zh"]
    tables = list(filter(None, map(_date_words, languages)))
    text = _MORNING.sub(_OTHER, _without_names(text, languages).lower().replace("’", "'"))
    text = _NUMBERED_DATE.sub(_numbered_date, text)
    for table in tables:
        text = _with_english(text, table)
    text = _CLOCK.sub(lambda time: f"\0at {time[1]}:{time[2] or '00'}\0", text)
    tokens = (_token(token, tables) for token in _TOKEN.findall(_DAY_AND_DOT.sub("", text)))
    return _SIDE_AFTER_ITS_NOUN.sub(r"\2 \1", " ".join(filter(None, tokens)))


def _without_names(text: str, languages: Sequence[str]) -> str:
    """Julio and Domingo are people. Only German gives months and weekdays a capital."""
    return text if "de" in languages else re.sub(r"(?<=\w )[A-ZÀ-Ý][a-zà-ÿ]+", "x", text)


def _numbered_date(found: re.Match[str]) -> str:
    year, month, day = found.groups("")
    if not 1 <= int(month) <= 12:
        return _OTHER
    return f"\0{day or 'in'} {MONTH_NAMES.split()[int(month) - 1]} {year}\0"


def _with_english(text: str, table: _DateWords) -> str:
    """What is already in English stands between two \\0."""

    def translated(piece: str) -> str:
        for pattern, english in table.counted:
            piece = pattern.sub(f"\0{english}\0", piece)
        return table.phrases.sub(lambda found: f"\0{table.english[found[0]]}\0", piece)

    pieces = re.split("(\0[^\0]*\0)", text)
    pieces[::2] = map(translated, pieces[::2])
    return "".join(pieces)


def _token(token: str, tables: Sequence[_DateWords]) -> str:
    if token[0] == "\0" or token[0].isdigit():
        return token.strip("\0 ")
    for table in tables:
        if len(token) > _LONGEST_STOP_WORD and (side := table.sides.get(stem_of(token))):
            return side
        if token in table.joining:
            return ""
    return _OTHER


@functools.cache
def _date_words(language: str) -> _DateWords | None:
    try:
        data = importlib.import_module(f"dateparser.data.date_translation_data.{language}").info
    except ModuleNotFoundError:
        return None
    english = dict(_phrases(data)) | _ALSO.get(language, {})
    # Where words are spaced, a phrase must be whole words.
    edge = "" if language in ("zh", "ja", "ko", "th") else r"\b"
    phrases = "|".join(map(re.escape, sorted(english, key=len, reverse=True)))
    counted = [
        (re.compile(f"{edge}{pattern}{edge}"), meaning.replace("\\1", "\\g<1>"))
        for meaning, patterns in data.get("relative-type-regex", {}).items()
        for pattern in sorted(patterns, key=len, reverse=True)
        if re.search("day|week|month", meaning)
    ]
    # CLDR has only some forms of each unit, and Russian has many.
    for unit in ("day", "week", "month") if edge and data.get("in") else ():
        before, units = ("|".join(map(re.escape, data[key])).lower() for key in ("in", unit))
        counted.append((re.compile(rf"\b(?:{before}) (\d+) (?:{units})\b"), rf"in \g<1> {unit}"))
    joining = frozenset(data.get("skip", ())) | {"の"}
    return _DateWords(
        re.compile(f"{edge}(?:{phrases}){edge}"), english, counted, _sides(data), joining
    )


def _phrases(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in (*MONTH_NAMES.split(), *WEEKDAYS, *_UNITS):
        spellings = [spelling.lower() for spelling in data.get(name, ())]
        for spelling in spellings:
            # Short forms are other words too, such as "mar" for the sea.
            is_short_form = any(other != spelling and spelling in other for other in spellings)
            is_too_short = len(spelling) < (2 if is_unspaced(spelling) else 3 + is_short_form)
            if not is_too_short and spelling[0].isalpha():
                yield spelling, name
                yield spelling.removesuffix("日") if len(spelling) > 2 else spelling, name
    for key, meaning in _RELATIVE.items():
        for phrase in data.get("relative-type", {}).get(key, ()):
            yield phrase.lower(), meaning
            if is_unspaced(phrase):
                yield phrase.replace(" ", ""), meaning
                # In Chinese, "next week" and "Friday" share their word for the week.
                for day in WEEKDAYS if meaning.endswith("week") else ():
                    joined = (phrase + name[1:] for name in data[day] if name[0] == phrase[-1])
                    yield from ((spelling, f"{meaning} {day}") for spelling in joined)


def _sides(data: dict[str, Any]) -> dict[str | None, str]:
    """The words that only the phrases for "last" have, and those that only "next" has."""
    phrases = data.get("relative-type", {})
    stems = {
        side: {
            stem_of(word)
            for unit in _UNITS
            for phrase in phrases.get(key.format(unit), ())
            for word in phrase.lower().split()
            if len(word) > _LONGEST_STOP_WORD
        }
        for key, side in _SIDES.items()
    }
    last, following = stems["last"] - stems["next"], stems["next"] - stems["last"]
    return dict.fromkeys(last - {None}, "last") | dict.fromkeys(following - {None}, "next")
