"""Whether a statement says that something owed has been done."""

import re
from typing import Literal

from langmem_tools.language.dates import TIME_TERMS, lowered
from langmem_tools.language.names import names_in
from langmem_tools.language.patterns import any_of
from langmem_tools.language.words import terms

# Each word that tells of a deed, and the words of an obligation that such a deed meets.
_DEEDS = {
    "paid settled cleared transferred wired repaid": "pay payment payable invoice bill fee owe rent"
    " tax fine deposit refund repay transfer balance unpaid premium subscription",
    "refunded reimbursed credited": "refund reimburse credit",
    "called rang phoned": "call ring phone callback",
    "renewed": "renew renewal",
    "returned": "return back library",
    "booked reserved": "book reserve",
    "bought ordered": "buy order get",
    "signed": "sign signature",
    "reviewed approved": "review approve",
    "fixed repaired merged": "fix repair patch merge",
}
# These meet any obligation.
_ANY_DEED = """done did finished completed sent submitted filed delivered handed gave issued
    processed shipped posted emailed mailed uploaded received resolved closed cancelled canceled
    waived"""
_NOT_YET = any_of(r"""
    not never yet \w+n't unless if once when whether until will would should must might may needs?
    (?:to|be|being|get|gets|getting)_(?:be_)?(?:paid|sent|done|\w+ed) always usually every
    failed bounced declined
""")
_IN_PART = any_of(r"half part(?:ly|ial|ially)? some most almost nearly first instal?lment deposit")
_PAST_FORM = re.compile(r"\b\w{2,}ed\b")
_FILLER = TIME_TERMS | terms("finally already now full late got went morning afternoon evening")
_MAX_CHARACTERS = 300

Verdict = Literal["done", "may_be_done"]


def tells_of_a_deed(statement: str) -> bool:
    """A quick test, which every statement passes that could meet some obligation."""
    return bool(_deeds(statement)) and not _NOT_YET.search(lowered(statement))


def meets(statement: str, obligation: str) -> Verdict | None:
    """Whether a statement that `tells_of_a_deed` tells of this one."""
    owed, deeds = terms(obligation), _deeds(statement)
    if not any(_can_meet(deed, owed) for deed in deeds):
        return None
    said = terms(statement) - terms(" ".join(deeds)) - _FILLER
    new, shared = said - owed, said & owed
    named = {term for name in names_in(statement) for term in name.parts}
    # Another client's invoice, or another invoice of the same client, is another obligation.
    is_another = new & named and (owed - said) & _named_in(obligation)
    if is_another or (_identifiers(new) and _identifiers(owed - said)):
        return None
    has_its_id = bool(_identifiers(shared))
    has_its_object = bool(shared - named or terms(" ".join(deeds)) & owed)
    if not shared or (not has_its_id and len(new) > len(shared) + has_its_object):
        return None
    is_whole = not _IN_PART.search(lowered(statement)) or _IN_PART.search(lowered(obligation))
    is_same = has_its_id or (has_its_object and not new)
    other_figure = any(term[0].isdigit() for term in new)
    return "done" if is_same and is_whole and not other_figure else "may_be_done"


def _deeds(statement: str) -> set[str]:
    if len(statement) > _MAX_CHARACTERS or "?" in statement:
        return set()
    text = lowered(statement)
    known = {*_ANY_DEED.split(), *" ".join(_DEEDS).split()}
    first_in_the_past = set(_PAST_FORM.findall(text)[:1])
    return known.intersection(re.findall(r"\w+", text)) | first_in_the_past


def _can_meet(deed: str, owed: set[str]) -> bool:
    # "Watered the plants" meets "has to water the plants".
    if deed in _ANY_DEED.split() or terms(deed) <= owed:
        return True
    return any(deed in deeds.split() and terms(met) & owed for deeds, met in _DEEDS.items())


def _named_in(text: str) -> set[str]:
    return {term for name in names_in(text) for term in name.parts} - _FILLER


def _identifiers(some: set[str]) -> set[str]:
    """Such as INV-2041 and 88213, and unlike a day or a small sum."""
    return {term for term in some if len(term) > 3 and any(map(str.isdigit, term))}
