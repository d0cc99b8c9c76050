"""Whether a statement says that something owed has been done."""

import re
from typing import Literal

from langmem_tools.language.dates import TIME_TERMS, lowered
from langmem_tools.language.names import Mentions, names_in
from langmem_tools.language.patterns import any_of
from langmem_tools.language.words import terms

# Words that tell of a deed, and the words of an obligation that such a deed meets.
_MET_BY = {
    "paid settled cleared transferred wired repaid": """pay payment payable invoice bill fee owe
        rent tax fine deposit refund repay transfer balance unpaid premium subscription""",
    "refunded reimbursed credited": "refund reimburse credit",
    "called rang phoned": "call ring phone callback",
    "returned": "return back",
    "booked reserved": "book reserve",
    "bought ordered": "buy order",
    "wrote": "write",
    "reviewed approved": "review approve",
    "fixed repaired merged": "fix repair patch merge",
}
# These meet any obligation.
_COMPLETED = any_of("done did finished completed resolved closed cancell?ed waived")
# These meet one that is about handing something over, or that does not say what is to be done.
_HANDED_OVER = any_of("""sent submitted filed delivered handed gave issued processed shipped posted
    emailed mailed uploaded""")
_HAND_OVER = any_of(
    "send submit file deliver hand give issue ship post email upload get have go be"
)
_TASK = re.compile(r"\b(?:(?:has|have|needs?|promised|agreed|me) to|must|will|should) (\w+)")
_BILL = any_of("invoices? bills?")
_PAYMENT_CAME = re.compile(r"\b(?:received (?:the )?payment|payment (?:was )?received)\b")
_NOT_YET = any_of(r"""
    not never yet \w+n't unless if once when whether until will would should must might may needs?
    (?:to|be|being|get|gets|getting)_(?:be_)?(?:paid|sent|done|\w+ed) always usually every
    failed bounced declined about reminder
""")
_IN_PART = any_of("half part(?:ly|ial|ially)? some most almost nearly first instal?lment deposit")
_FILLER = TIME_TERMS | terms("finally already now full late got went morning afternoon evening")
_MAX_CHARACTERS = 300

Verdict = Literal["done", "may_be_done"]


def tells_of_a_deed(statement: str) -> bool:
    """A quick test, which every statement passes that could meet some obligation."""
    if len(statement) > _MAX_CHARACTERS or "?" in statement:
        return False
    return bool(_deeds(_plain(statement))) and not _NOT_YET.search(lowered(statement))


def meets(statement: str, obligation: str) -> Verdict | None:
    """Whether a statement that `tells_of_a_deed` tells of this one."""
    text, owed = _plain(statement), terms(obligation)
    deeds = _deeds(text)
    if not any(_can_meet(deed, lowered(obligation)) for deed in deeds):
        return None
    done = terms(" ".join(deeds))
    said = terms(text) - done - _FILLER
    new, shared, unsaid = said - owed, said & owed, owed - said
    named = _named_in(statement)
    # Another client's invoice, or another invoice of the same client, is another obligation.
    if (new & named and unsaid & _named_in(obligation)) or (_ids(new) and _ids(unsaid)):
        return None
    if any(
        map(Mentions(obligation).have_only_a_namesake_of, names_in(statement.partition(" ")[2]))
    ):
        return None
    has_its_object = bool(shared - named or done & owed)
    if not shared or (not _ids(shared) and len(new) > len(shared) + has_its_object):
        return None
    is_same = bool(_ids(shared)) or (has_its_object and not new)
    is_whole = not _IN_PART.search(text) or _IN_PART.search(lowered(obligation))
    has_another_sum = any(term[0].isdigit() for term in new)
    return "done" if is_same and is_whole and not has_another_sum else "may_be_done"


def _plain(statement: str) -> str:
    return _PAYMENT_CAME.sub("paid", lowered(statement))


def _deeds(text: str) -> set[str]:
    """The listed words, and the first other verb in the past."""
    listed = set(" ".join(_MET_BY).split()).intersection(re.findall(r"\w+", text))
    listed.update(_COMPLETED.findall(text), _HANDED_OVER.findall(text))
    return listed or set(re.findall(r"\b\w{2,}ed\b", text)[:1])


def _can_meet(deed: str, obligation: str) -> bool:
    task = _TASK.search(obligation)
    if _COMPLETED.match(deed):
        return True
    if _HANDED_OVER.match(deed):
        # An invoice that is due waits to be paid, and not to be sent.
        return bool(_HAND_OVER.match(task[1])) if task else not _BILL.search(obligation)
    # "Watered the plants" meets "has to water the plants", and "renewed" a renewal.
    if terms(deed) <= terms(task[1] if task else obligation) - terms("promised invoiced billed"):
        return True
    words = " ".join(met for deeds, met in _MET_BY.items() if deed in deeds.split())
    return not terms(words).isdisjoint(terms(task[1] if task else obligation))


def _named_in(text: str) -> set[str]:
    return {term for name in names_in(text) for term in name.parts} - _FILLER


def _ids(some: set[str]) -> set[str]:
    """Such as INV-2041 and 88213, and unlike a day or a small sum."""
    return {term for term in some if len(term) > 3 and any(map(str.isdigit, term))}
