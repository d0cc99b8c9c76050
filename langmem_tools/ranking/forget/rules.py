"""What the words alone settle in a forget, at any score and any threshold.

A memory that is quoted word for word needs no judge. One with another name, number, owner,
negation or word order stays, since vectors barely register those.
"""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import combinations

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.embedding import Embedder
from langmem_tools.language.detection import is_english
from langmem_tools.language.foreign import stem_of
from langmem_tools.language.lists import names_part_of_a_list
from langmem_tools.language.names import (
    are_other_environments,
    are_other_people,
    environments_in,
    people_in,
)
from langmem_tools.language.opposites import are_opposed
from langmem_tools.language.requests import asks_to_erase_quote
from langmem_tools.language.statements import read_statement
from langmem_tools.language.words import ATTITUDES, Word, is_latin, is_unspaced, terms, words
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.forget.request import Listed, Request, Target, Wording
from langmem_tools.ranking.hints import read_hints
from langmem_tools.ranking.table import Candidates

_STARTS = re.compile(r"^|(?<=[\s:\"'“‘«「(])(?=\S)|(?<=[\u3400-\u9fff])")
_ENDS = re.compile(r"(?<=\S)(?=[\s.,;!?\"'”’»」)。]|$)")
# How many words may stand before a quote, and how many after it.
_AROUND = 20
_MAX_QUOTING_CHARS = 20_000

_FIRST_PERSON = re.compile(r"\b(?:I|my|me|our own)\b", re.IGNORECASE)
_THE_USER = re.compile(r"\b(?:I|my|me|we|our|user)\b", re.IGNORECASE)
_OWNED = re.compile(r"\b([A-Z]\w+)['’]s (\w+)")
# "Dan owes me", or "Dan gave it to me".
_DONE_TO_THE_USER = re.compile(
    r"\b(\w+) (?:has |had |still )?(\w+)(?: it| them| (?:an?|the|his|her) \w+)?"
    r"(?: to| for)? (?:me|us|the user)\b(?!['’]s)"
)
# "John's number is ...".
_OWNER = re.compile(r"[A-Z][\w-]*(?=['’]s\b)")
_OPENING_NOUN = re.compile(r"(?:(?:my|the|his|her|(?:the )?user['’]s) )?(\w+)", re.IGNORECASE)
_SENTENCE_BREAK = re.compile(
    r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)(?<!\bMs)(?<!\bSt)(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\d\d)"
    r"[.!?]\s+(?=\S)|(?<=\d\d)[.!?]\s+(?=[A-Z])|[。！？](?=.)|\s*\n\s*"
)
# A sentence that opens like this only adds to the one before it.
_GOES_ON = re.compile(r"(?:it|its|this|that|they|s?he|why|reason|because|so|thanks?)\b", re.I)
_SECOND_CLAUSE = re.compile(
    r",? (?:and|but) (?=(?:I|my|is|has|was|also|\w+[^\Wsui]s) \w)|; ", re.IGNORECASE
)
_ASKS_FOR_ONE = re.compile(r"(?:the|my|our) (?:[\w-]+ ){0,3}[\w-]*(?:[^\Ws]|ss)", re.IGNORECASE)
_REFERS_BACK = re.compile(r"\b(?:it|its|them|there|that|this|one)\b", re.IGNORECASE)
# The cosine under which the two halves of a sentence are two facts.
_UNRELATED = 0.2
_LONG_SENTENCE_TERMS = 30
_NOT_YET = re.compile(
    r"\b(?:(?:want|plan|hope|intend)s? (?:to|an?)|thinking (?:of|about)|considering)\b", re.I
)
_TASTES = frozenset({"liking", "dislike", "choice"})
# The cosine from which two statements may be one fact. A shared word raises it by itself.
_SAME_FACT, _SAME_WITH_A_WORD = 0.45, 0.55
# A foreign text negates another if it has most of its words, and this much more of a "not".
_MOST_WORDS, _NEGATED = 0.7, 0.5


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


def is_another_thing(target: Target, memory: Listed, own_names: Set[str]) -> bool:
    """Whether the memory is about something else than the target, however alike they are."""
    wanted, stored, held = target.wording, memory.wording, memory.held
    # "Mum" is written like a name, and "their mother" holds it.
    people = people_in(stored.text)
    is_told = np.array([bool(people and people & people_in(word.text)) for word in wanted.words])
    missing = (held < 1) * ~is_told * (1 - target.in_reason)
    # "Within 24 hours" may be "within a day", but it is not "within 48 hours".
    quantity = np.array([word.text[0].isdigit() for word in wanted.words])
    has_other_number = any(stored.number * (stored.held_by(wanted) < 1))
    new_state = held[target.in_new_state > 0]
    lacks_a_name = any(missing * wanted.name)
    lacks_an_id = any(missing * wanted.identifier * (has_other_number | ~quantity))
    is_unread = [not wanted.languages and not is_latin(word.text) for word in wanted.words]
    lacks_a_foreign_word = any(missing * is_unread)
    differs_in_a_number = has_other_number and missing.sum() == missing @ wanted.number == 1
    # In "we moved to Oslo, forget the old address", a memory of Oslo is the new one.
    is_the_new_state = len(new_state) and new_state.min() == 1
    return bool(
        lacks_a_name
        or lacks_an_id
        or lacks_a_foreign_word
        or differs_in_a_number
        or is_the_new_state
        or (not target.phrasing.reason and _negates(wanted, stored))
        or ((held.min() == 1 or target.phrasing.is_statement) and _swaps(wanted, stored))
        or _is_the_other_way_round(target.phrasing.named, stored.text)
        or _differs_in_one_word(wanted, stored)
        or _swaps_a_foreign_word(wanted, stored)
        or _is_another_compound(wanted, stored)
        or are_opposed(target.phrasing.named, stored.text)
        or _swaps_with_the_user(target.phrasing.named, stored.text)
        or _is_another_one(target.text, stored.text)
        or _hints_at_another(target, memory)
        or _is_someone_elses(target, memory.close.entry.record, own_names)
    )


def _negates(wanted: Wording, stored: Wording) -> bool:
    """Whether one is the other with a "not": "likes coffee" and "does not like coffee"."""
    asked, told = wanted.terms - ATTITUDES, stored.terms - ATTITUDES
    # "Lotte's thing about spiders" takes no side, and "my dislike of olives" only mentions one.
    is_statement = len(asked) >= 3 or asked == told
    return (
        wanted.negated != stored.negated
        and is_statement
        and asked <= told
        and len(told - asked) < 2
    )


def _swaps(wanted: Wording, stored: Wording) -> bool:
    """Whether two words trade places around the same middle: "Ann reports to Bob"."""
    a, b = ([word for word in one.sequence if word != "the"] for one in (wanted, stored))
    shared = [word.terms[0] for word in wanted.words if word.terms[0] in b]
    for first, second in combinations(shared, 2):
        between = a[a.index(first) + 1 : a.index(second)]
        reverse = b[b.index(second) + 1 : b.index(first)]
        if between == reverse and between not in ([], ["and"], ["or"], ["is"]):
            return True
    return False


def _swaps_with_the_user(named: str, text: str) -> bool:
    """Whether "Dan owes me" meets "owes Dan" or "what I owe Dan"."""
    for one, other in ((named, text), (text, named)):
        if (found := _DONE_TO_THE_USER.search(one)) and not _DONE_TO_THE_USER.search(other):
            order = [word.terms[0] for word in words(other) if word.terms]
            doer, deed = (next(iter(terms(word)), None) for word in found.groups())
            if doer in order and deed in order[: order.index(doer)]:
                return True
    return False


def _is_the_other_way_round(named: str, text: str) -> bool:
    """Whether "Denise's manager" meets "my manager is Denise", or "Denise met Bo's manager"."""
    asked, told = ({thing: owner for owner, thing in _OWNED.findall(one)} for one in (named, text))
    for thing, owner in asked.items():
        if told.get(thing, owner) != owner and f"{owner} " in text:
            return True
    # "Omar's mentor" and "my mentor Omar".
    both = f"{named}\n{text}".lower()
    if any(f"my {thing} {owner}".lower() in both for thing, owner in (asked | told).items()):
        return True
    owner, _, thing = named.partition("'s ")
    role, _, value = text.rstrip(".").partition(" is ")
    return bool(thing) and value == owner and role.lower().endswith(thing.lower())


def _differs_in_one_word(wanted: Wording, stored: Wording) -> bool:
    """Whether both fill in one sentence: "Tessa lives in Bremen" and "Jonas lives in Bremen"."""
    # A request says "I live" or "User lives" for a memory's "Lives".
    a, b = ([w for w in one.all_words if not _THE_USER.match(w.text)] for one in (wanted, stored))
    if len(a) != len(b) or len(wanted.all_words if wanted.languages else wanted.words) < 3:
        return False
    differ = [pair for pair in zip(a, b, strict=True) if pair[0].terms != pair[1].terms]
    if len(differ) != 1 or not all(word.terms for word in differ[0]):
        return False
    one, other = differ[0]
    is_one_person = people_in(one.text) & people_in(other.text)
    return not is_one_person and not {*one.terms, *other.terms} <= ATTITUDES


def _swaps_a_foreign_word(wanted: Wording, stored: Wording) -> bool:
    """Whether a foreign request repeats a memory, but for a word of its own in the middle.

    Its first or last word may be the command, and a script without spaces has no single words.
    """
    if not wanted.languages or any(is_unspaced(word.text) for word in wanted.words):
        return False
    held = wanted.held_by(stored) == 1
    # "The right knee" and "the left knee". The request's first word may be its command.
    places = _beside_own_words(wanted, stored, skip=1) & _beside_own_words(stored, wanted, skip=0)
    if places and wanted.languages[0] in stored.languages:
        return True
    is_amid_held_ones = ~held[1:-1] & held[2:]
    return held.sum() >= 2 and any(is_amid_held_ones) and not all(stored.held_by(wanted) == 1)


def _beside_own_words(one: Wording, other: Wording, skip: int) -> set[tuple[str | None, int]]:
    """Each word that both have, with the side on which `one` has a word of its own next to it."""
    held = dict(zip(one.places, one.held_by(other), strict=True))
    return {
        (stem_of(one.all_words[at + side].text), side)
        for at in one.places[skip:]
        for side in (-1, 1)
        if not held[at] and held.get(at + side) == 1
    }


def _is_another_compound(wanted: Wording, stored: Wording) -> bool:
    """Whether one has "billing-service" where the other has "payments-service"."""
    if wanted.languages and any(is_unspaced(word.text) for word in wanted.words):
        return False  # Its one word is a whole sentence, which the judges can read.
    own, their_own = (
        [word.terms[1:] for word, held in zip(a.words, a.held_by(b), strict=True) if 0 < held < 1]
        for a, b in ((wanted, stored), (stored, wanted))
    )
    return any(set(one) & set(other) for one in own for other in their_own)


def _is_another_one(request: str, memory: str) -> bool:
    is_elsewhere = are_other_environments(environments_in(request), environments_in(memory))
    return is_elsewhere or are_other_people(people_in(request), people_in(memory))


def _hints_at_another(target: Target, memory: Listed) -> bool:
    """Where either is foreign, their vectors must tell another person, or a "not"."""
    if not (target.wording.languages or memory.wording.languages):
        return False
    asked, told = read_hints(target.vector), read_hints(memory.vector)
    is_negated = abs(asked.statement.is_negative - told.statement.is_negative) > _NEGATED
    if is_negated and memory.held.mean() >= _MOST_WORDS:
        return True
    # A name can stand for "my son".
    shares_a_name = any(memory.held * target.wording.name)
    return asked.has_other_people_than(told) and not shares_a_name


def _is_someone_elses(target: Target, record: MemoryRecord, own_names: Set[str]) -> bool:
    """Whether "my phone number" meets another person's, or "my sister's" the user's own."""
    text, named = record.content, target.phrasing.named
    if people_in(named):
        is_the_users = _THE_USER.match(text) and not people_in(f"{record.subject} {text}")
        return bool(is_the_users) and not any(target.wording.name)
    if people_in(target.text) or not _FIRST_PERSON.search(named):
        return False
    if (noun := _OPENING_NOUN.match(text)) and people_in(noun[1]):
        return True
    owner, wording = _OWNER.match(text), read_statement(text)
    in_text = wording.subject & wording.names | terms(owner[0] if owner else "")
    names = terms(record.subject or "") or (set() if _THE_USER.search(text) else in_text)
    return not names <= target.wording.terms and names.isdisjoint(own_names)


def fits_several(target: Target, memories: Sequence[Listed]) -> bool:
    """Whether "the phone bill" meets January's and February's, with no way to choose."""
    named = target.phrasing.named
    if target.phrasing.sweeping or not _ASKS_FOR_ONE.fullmatch(named):
        return False
    spelt = [read_statement(memory.wording.text) for memory in memories if all(memory.held == 1)]
    return any(
        (one.names | one.figures) - other.terms and (other.names | other.figures) - one.terms
        for one, other in combinations(spelt, 2)
    )


def states_another_fact(target: Target, memory: Listed) -> bool:
    """Whether a request that tells a fact meets one that is only related to it.

    "I have a grandson" is not "my grandson plays baseball", though each judge would pair them.
    """
    if not target.phrasing.is_statement or target.phrasing.reason:
        return False
    asked, told = target.wording, memory.wording
    # To love dogs, or to want one, is not to have one.
    cues = [read_statement(one.text).cues for one in (asked, told)]
    if any("liking" in some for some in cues) and not all(some & _TASTES for some in cues):
        return True
    if _NOT_YET.search(told.text) and not cues[0] & {"intent", "doubt", "liking"}:
        return True
    only_asked, only_told = _own_words(asked, told), _own_words(told, asked)
    if not only_told:
        # "I like sports" stays true without "basketball is my favourite sport".
        return len(only_asked) > 1
    if len(only_asked) == len(only_told) == 1 and memory.held.any():
        return True  # The one word may as well be an opposite as a synonym.
    return memory.close.meaning < (_SAME_WITH_A_WORD if memory.held.any() else _SAME_FACT)


def _own_words(one: Wording, other: Wording) -> list[Word]:
    held = zip(one.words, one.held_by(other), strict=True)
    return [word for word, share in held if not share and ATTITUDES.isdisjoint(word.terms)]


def says_more(asked: Set[str], text: str, embedder: Embedder, *, sweeping: bool = False) -> bool:
    """Whether a memory holds a statement that a request with these terms does not name."""
    if not sweeping and names_part_of_a_list(asked, text):
        return True
    statements = [terms(one) for one in _statements(text, embedder)]
    if len(statements) == 1 and _word_count(statements[0]) < _LONG_SENTENCE_TERMS:
        return False
    if sweeping:
        return not all(asked & one and len(one) < _LONG_SENTENCE_TERMS for one in statements)
    return any(2 * len(asked & one) < len(one) for one in statements)


def _word_count(some: Set[str]) -> float:
    """A word in a script without spaces has about four terms."""
    return sum(0.25 if is_unspaced(term) else 1 for term in some)


def _statements(text: str, embedder: Embedder) -> list[str]:
    # Many languages write "3." for "3rd".
    plain = text if is_english(text) else re.sub(r"(?<=\d)\.", "", text)
    first, *rest = _SENTENCE_BREAK.split(plain.strip())
    if rest:
        is_aside = len(rest) == 1 and _GOES_ON.match(rest[0])
        return [text] if is_aside else [one for one in (first, *rest) if terms(one)] or [text]
    halves = _SECOND_CLAUSE.split(text, maxsplit=1)
    if len(halves) == 1 or _REFERS_BACK.search(halves[1]) or not all(map(terms, halves)):
        return [text]
    one, other = (encoded.vector for encoded in embedder.encode(halves))
    return halves if embedder.calibration().direction(one) @ other < _UNRELATED else [text]


def spells_out(target: Target, memory: Listed, *, in_english: bool) -> bool:
    """Whether the words alone show that a request names a memory."""
    named = target.in_reason == 0
    if not any(named) or not all(memory.held[named] == 1):
        return False
    if in_english:
        return True
    # In a language that we cannot read, any word in between or beside may be "not" or "father's".
    phrase, text = target.phrasing.named.casefold(), memory.close.entry.record.content.casefold()
    before, found, after = text.partition(phrase)
    rest = re.findall(r"\w+", f"{before} {after}")
    others = sum(len(word) / 2 if is_unspaced(word) else 1 for word in rest)
    return bool(found) and others > 1
