"""Cuts a text up: into windows that a model reads whole, and into parts that may need a memory."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from langmem_tools.language.english import any_of
from langmem_tools.language.words import terms

# About 150 tokens. Counted in UTF-8 bytes, which follow tokens across scripts better than
# characters do.
WINDOW_BYTES = 640

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_QUESTION = re.compile(r"[?？]\W*$|^(?:what|which|who|where|tell me|remind me)\b", re.I)
_ORDERS = "add|book|buy|check|draft|find|fix|get|give|help|make|order|plan|send|suggest|write"
_IMPERATIVE = re.compile(rf"(?:(?:please|now|also|then|and|first|next),? )*(?:{_ORDERS})\b")
_REQUEST = any_of(
    r"please pls (?:can|could|would)_you (?:i|we)_(?:\w+_)?(?:need|want) i'd_like let's"
)
# A name, a figure, or a word about oneself: with these, even a question tells something.
_DETAIL = re.compile(
    r" [A-Z]\w|\d|(?i:\bi(?:['’]m|['’]ve| am)\b|\b(?:since|because|as) (?:i|my|we)\b)"
)
_PLEASANTRIES = terms("""noted ok okay sure thanks thank got great good nice cool fine yes yeah yep
    right understood hi hello hey bye cheers welcome problem sounds perfect done alright remember
    keep mind help glad happy know let else worries much lot""")
_ALSO_ASKING = terms("remember know help problem done mind keep right")
_ERROR = re.compile(r"err(?:or|no)?\b|exception|fatal|panic|fail|denied|refused|timeout|kill", re.I)
_FRAME = re.compile(r"at \S+.*[:(]|File \".*line \d|goroutine \d|Traceback \(")
_STAMP = re.compile(r"^\[?(?:\d[\d/:.,TZ+-]{5,}\]? +\[?){1,2}")
_PLAIN_WORD = re.compile(r"\W{0,2}[^\W\d_]+(?:['’-][^\W\d_]+)?\W{0,2}")
_MACHINE_START = re.compile(r"[$#\[{]|(?:npm )?[A-Z]{4,}\b|[\w.]+(?:Error|Exception)\b")
_NEXT_TOPIC = re.compile(r"; |, (?:and|then|also|plus) (?=\w+ \w+ \w)")
_TITLE_STOP = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St)\. ")
# A line that is this long, and is followed by a small letter, was wrapped by a mail program.
_WRAPPED = re.compile(r"(?<=[a-z ,'’]{20}[a-z,])\r?\n(?=[a-z]+ [a-z]+ )")


class PartKind(IntEnum):
    """From the most likely to need a memory to the least."""

    QUESTION = 0
    REQUEST = 1
    ERROR = 2
    STATEMENT = 3
    OUTPUT = 4
    FRAME = 5

    @property
    def asks(self) -> bool:
        return self in (PartKind.QUESTION, PartKind.REQUEST)

    @property
    def is_prose(self) -> bool:
        return self.asks or self == PartKind.STATEMENT


class Part(NamedTuple):
    text: str
    kind: PartKind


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


def parts_of(text: str) -> list[Part]:
    """A text's parts, in order. Of pasted lines that differ only in their numbers, one is kept."""
    distinct: dict[str, Part] = {}
    for part in _all_parts(text):
        key = part.text if part.kind.is_prose else re.sub(r"\w*\d\w*", "0", part.text)
        if key not in distinct and terms(part.text):
            distinct[key] = part
    return list(distinct.values())


def tells_something(turn: str) -> bool:
    """Whether a turn holds more than plain questions, orders and pleasantries."""
    for text, kind in parts_of(turn):
        asks = kind == PartKind.QUESTION or _IMPERATIVE.match(text.lower())
        if _DETAIL.search(text) if asks else terms(text) - _PLEASANTRIES:
            return True
    return False


def is_pleasantry(text: str) -> bool:
    """Whether a message is no more than "Thanks!" or "hi"."""
    said = terms(text)
    return bool(said) and said <= _PLEASANTRIES - _ALSO_ASKING


def likeliest(parts: list[Part], count: int) -> list[Part]:
    """The parts most likely to need a memory. Within a kind, those nearest to either end."""

    def order(at: int) -> tuple[PartKind, float]:
        return parts[at].kind, min(at + 0.5, len(parts) - 1 - at)

    return [parts[at] for at in sorted(range(len(parts)), key=order)[:count]]


def _all_parts(text: str) -> Iterator[Part]:
    for line in map(str.strip, _WRAPPED.sub(" ", _TITLE_STOP.sub(r"\1 ", text)).splitlines()):
        if _FRAME.match(line):
            yield from (Part(piece, PartKind.FRAME) for piece in sentences(line))
        elif _is_output(line):
            for piece in sentences(_STAMP.sub("", line)):
                yield Part(piece, PartKind.ERROR if _ERROR.search(piece) else PartKind.OUTPUT)
        else:
            for sentence in sentences(line):
                yield from (Part(topic, _kind_of(topic)) for topic in _NEXT_TOPIC.split(sentence))


def _is_output(line: str) -> bool:
    """Whether a program wrote this line."""
    if line.endswith("?"):
        return False
    chunks = line.split()
    plain = sum(bool(_PLAIN_WORD.fullmatch(chunk)) for chunk in chunks)
    is_marked = _STAMP.match(line) or _MACHINE_START.match(line)
    return bool(is_marked) or (line.isascii() and 2 * plain < len(chunks))


def _kind_of(sentence: str) -> PartKind:
    if _QUESTION.search(sentence):
        return PartKind.QUESTION
    sentence = sentence.lower()
    return (
        PartKind.REQUEST
        if _IMPERATIVE.match(sentence) or _REQUEST.search(sentence)
        else PartKind.STATEMENT
    )
