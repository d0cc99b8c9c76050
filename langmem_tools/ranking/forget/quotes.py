"""The memories that a request quotes word for word. These need no judge."""

import re
from collections.abc import Iterator, Sequence

from langmem_tools.domain.entry import Entry
from langmem_tools.language.phrasing import asks_to_erase_quote
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.request import Request

_STARTS = re.compile(r"^|(?<=[\s:\"'“‘«「(])(?=\S)|(?<=[\u3400-\u9fff])")
_ENDS = re.compile(r"(?<=\S)(?=[\s.,;!?\"'”’»」)。]|$)")
# How many words may stand before a quote, and how many after it.
_AROUND = 20
_MAX_QUOTING_CHARS = 20_000


def quoted_by(request: Request, candidates: Sequence[Candidates]) -> list[Entry]:
    """The memories whose text the request is or holds, the longest if several fit."""
    text = request.text.strip()
    found: list[Entry] = []
    for start, end in _spans(text):
        quote = text[start:end]
        same = _with_text(quote, candidates) or _with_text(f"{quote}.", candidates)
        if same and (quote == text or asks_to_erase_quote(text[:start], text[end:], request.now)):
            found += same
            # The request itself may have been recorded as a turn.
            if not all(entry.turn for entry in same):
                break
    return found


def whose_is_clear(quoted: Sequence[Entry], request: Request) -> list[Entry]:
    """One text can be saved about many people. Unless only one has it, it means the user's own."""

    def about(entry: Entry) -> frozenset[str]:
        return (
            frozenset(() if entry.turn else terms(entry.record.subject or "")) - request.own_names
        )

    subjects = {about(entry) for entry in quoted if not entry.turn}
    return [entry for entry in quoted if len(subjects) == 1 or not about(entry)]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    yield 0, len(text)
    if len(text) <= _MAX_QUOTING_CHARS:
        starts = [found.start() for found in _STARTS.finditer(text)][:_AROUND]
        ends = [found.start() for found in _ENDS.finditer(text)][-_AROUND:]
        spans = {(start, end) for start in starts for end in ends if start < end}
        yield from sorted(spans - {(0, len(text))}, key=lambda span: (span[0] - span[1], span))


def _with_text(text: str, candidates: Sequence[Candidates]) -> list[Entry]:
    """Case decides only between memories that differ in no more."""
    found = [some.entries[slot] for some in candidates for slot in some.with_text(text)]
    same_case = [entry for entry in found if entry.record.content.strip() == text]
    return found if all(entry.turn for entry in same_case) else same_case
