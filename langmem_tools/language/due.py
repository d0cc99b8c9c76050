"""When a memory falls due, when it will have passed, and whether a statement says that it is done.

Wrongly ending a true fact is worse than missing a plan, so each doubt is settled towards no time,
or towards a time without an end.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from langmem_tools.domain.obligations import is_owed
from langmem_tools.language import english
from langmem_tools.language.dates import (
    COUNT,
    DAY_LONG,
    TIME_TERMS,
    Mention,
    Period,
    days,
    find_coming,
    find_mentions,
    length,
    lowered,
    midnight,
)
from langmem_tools.language.detection import is_foreign
from langmem_tools.language.english import WEEKDAYS, any_of
from langmem_tools.language.foreign import dates_in_english
from langmem_tools.language.lists import names_part_of_a_list
from langmem_tools.language.names import Mentions, names_in
from langmem_tools.language.words import terms

# The types of memory for which `planned` holds.
PLANNED_TYPES = frozenset({"plan", "event", "commitment", "goal"})

# A longer text is a note on many things, whichever dates it holds.
_MAX_CHARACTERS = 500
# "The wedding on 3 May", said in June, is more likely the one just gone.
_FURTHEST_GUESS = timedelta(days=270)
_LONGEST_OCCASION = timedelta(days=30)
_DAYS_IN_A_MONTH = 28
_ADDS_DETAIL, _GIVES_REASON = ("which", "with"), ("because", "so ", "while")
_HOURS = {"noon": 12, "midday": 12, "lunchtime": 12, "morning": 9, "afternoon": 14, "evening": 19}
_HOURS |= {"tonight": 19, "night": 19}

_PERSONAL = any_of(r"(?:has|needs|promised)_to will remind must(?!_be)")
_CLAUSE_BREAK = re.compile(
    r"(?<!\bdr)(?<!\bmr)(?<!\bms)(?<!\bst)(?<!\bmrs)(?<![ap]\.m)[.!?;] | [-–—] (?=\D)"
    r"|,? (?=(?:but|because|so|although|though|while|who|whose|which|where)\b)|, (?=with )"
    r"|, (?=(?:to be |as )?(?:confirmed|checked|reviewed|tested|pending|awaiting|next|see))"
    r"|(?:, |,? and (?=the |my ))(?=(?:[a-z']+ ){1,3}(?:is|are) )"
    r"|(?:,? and|,) (?=(?:i|we|s?he|they|it|user|is|are|has|have|will"
    r"|\w+[^s'\W]s (?:an?|the|in|at|as|to)|likes|loves|hates|prefers|uses)\b)"
)
_DURATION = re.compile(
    rf"(?:\bfor (?:about |around |the )?(?:{COUNT} )?(?:long |whole )?|\b(?P<number>\w+)-)"
    r"(?P<unit>weekend|night|day|week|fortnight|month|year)s?\b"
)
_CLOCK = re.compile(
    r"(?:\b(?P<at>at|between) |(?<![\d:.+-])|(?<=\dt))(?P<hour>[01]?\d|2[0-3])"
    r"(?:(?P<mark>[:.])(?P<minute>[0-5]\d))?(?!\w*(?:st|nd|rd|th)\b|\d)"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?(?P<utc> ?(?:utc|gmt)\b(?![+-]))?"
)
_BY = re.compile(r"\b(?:by|before)\b")
_WEEKDAY = re.compile("|".join(WEEKDAYS))
_TIME_OF_DAY = re.compile(rf"\b(?:{'|'.join(_HOURS)})\b")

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
_MAX_DEED_CHARACTERS = 300

DeedVerdict = Literal["done", "may_be_done"]

# What becomes of a foreign memory once its time has come.
Outlook = Literal["happens_once", "lasts", "is_not_coming"]


class Due(NamedTuple):
    """The coming time that a memory names."""

    # When it starts, or the time by which it must be done.
    at: datetime
    # When that time has surely passed. None if what the text says goes on from then.
    over: datetime | None


class _DatedClause(NamedTuple):
    """One time, and the clause that names it."""

    mention: Mention
    clause: str
    # Whether the clause has the form "X is tomorrow".
    equates: bool
    is_owed: bool

    def has(self, *signs: re.Pattern[str]) -> bool:
        return any(sign.search(self.clause) for sign in signs)

    @property
    def changes(self) -> bool:
        return self.has(english.LASTS, english.BEGINS)

    @property
    def is_owed_then(self) -> bool:
        is_past = english.PAST.search(english.UNDERTAKEN.sub("", self.clause))
        return self.is_owed and self.names_one_time and not is_past and not self.has(english.RULE)

    @property
    def names_one_time(self) -> bool:
        """Whether the time comes only once, unlike "on the 1st" and "within 30 days"."""
        return self.mention.kind in ("date", "month", "relative") or self.has(_WEEKDAY)

    @property
    def names_its_day(self) -> bool:
        """Whether it has the form "X is on Thursday", of something that does not come round."""
        is_a_day = self.mention.kind in ("date", "cyclic") and self.mention.lead in ("on", "")
        is_a_day &= self.mention.period.end - self.mention.period.start < 2 * DAY_LONG
        is_fixture = self.has(english.FIXTURE) and " with " not in self.clause
        return self.equates and is_a_day and not is_fixture and not self.has(english.COMES_ROUND)

    @property
    def happens_once(self) -> bool:
        kind = self.mention.kind
        if self.mention.lead == "until" or self.has(english.OCCASION, english.ONE_FIXTURE):
            return True
        if kind in ("relative", "date"):
            return self.has(english.ERRAND, english.FIXTURE) or (
                self.equates and kind == "relative"
            )
        # "The rent is due on the 1st" and "invoices must be paid in 30 days" are rules.
        return self.has(english.ERRAND) and self.has(english.UNDER_WAY, _PERSONAL)


def find_due(
    text: str,
    said_at: datetime,
    *,
    planned: bool,
    outlook_of: Callable[[str], Outlook | None] = lambda text: None,
) -> Due | None:
    """The coming time that a memory names, counted from when it was said.

    `planned` says that the memory is a plan, an event, a commitment or a goal, in which a bare
    date needs no other sign that it lies ahead. `outlook_of` is asked about a foreign text.
    """
    if len(text) > _MAX_CHARACTERS:
        return None
    if (dates := dates_in_english(text)) and (coming := find_coming(dates, said_at)):
        return _foreign_due(coming, dates, said_at, planned, outlook_of(text))
    if dates is not None and is_foreign(text):
        return None
    text = lowered(text)
    mentions = find_mentions(text, said_at, ahead=True)
    if not mentions or english.RECURS.search(text) or english.CALLED_OFF.search(text):
        return None
    if english.CADENCE.search(text) and not (planned and mentions[0].kind in ("date", "relative")):
        return None
    dues: list[Due] = []
    lasts = bool(english.STATE.search(text))
    owed = is_owed(text, "commitment" if planned and _BY.search(text) else "fact")
    for clause, within_it in _clauses(text, mentions, owed):
        found = [_due(s, said_at, planned) for s in within_it if _is_coming(s, said_at, planned)]
        dues += found
        # "Is allergic to nuts and sees the doctor tomorrow" is half a lasting fact.
        asides = (*_ADDS_DETAIL, *_GIVES_REASON) if planned else _ADDS_DETAIL
        aside = english.INTENDS.search(clause) or (dues and clause.startswith(asides))
        lasts |= not found and (not aside or bool(english.LASTS.search(clause)))
    if not dues:
        return None
    ends = [due.over for due in dues if due.over]
    if lasts or len(ends) < len(dues):
        return Due(dues[0].at, None)
    return Due(dues[0].at, _after_stay(text, mentions[0].period, max(ends)))


def _foreign_due(
    coming: list[Mention], dates: str, now: datetime, planned: bool, outlook: Outlook | None
) -> Due | None:
    """Without an outlook, only a memory's type shows that it is a plan and will pass."""
    first = coming[0]
    start, end = first.period
    # "Tomorrow" can only lie ahead. A weekday may be a habit, and a date a birthday.
    is_surely_ahead = first.kind in ("relative", "offset") and start > now
    is_too_far = bool(first.reread) and start - now > _FURTHEST_GUESS
    if not is_surely_ahead and (
        is_too_far or not (planned or outlook in ("happens_once", "lasts"))
    ):
        return None
    if outlook == "is_not_coming" and not planned and first.kind != "relative":
        return None
    is_brief = (end - start).days < _DAYS_IN_A_MONTH
    passes = outlook == "happens_once" or (planned and outlook is None and is_brief)
    at = _at_time_of_day(max(start, midnight(now)), dates)
    return Due(at, max(one.period.end for one in coming) if passes else None)


def _clauses(
    text: str, mentions: list[Mention], owed: bool
) -> Iterator[tuple[str, list[_DatedClause]]]:
    breaks = [
        found.span()
        for found in _CLAUSE_BREAK.finditer(text)
        if not any(mention.start <= found.start() < mention.end - 1 for mention in mentions)
    ]
    starts, ends = [0, *(end for _, end in breaks)], [*(start for start, _ in breaks), len(text)]
    for start, end in zip(starts, ends, strict=True):
        within = [mention for mention in mentions if start <= mention.start < end]
        if len(within) > 1 and within[0].lead == "from":  # "Moved from Friday to Monday".
            within = [within[1]._replace(lead="to")]
        clause, copulas = text[start:end], (" is ", " are ", "'s ")
        yield (
            clause,
            [_DatedClause(m, clause, text.endswith(copulas, 0, m.start), owed) for m in within],
        )


def _is_coming(dated: _DatedClause, now: datetime, planned: bool) -> bool:
    mention = dated.mention
    (start, end), kind, lead = mention.period, mention.kind, mention.lead
    if end <= now or lead == "since":
        return False
    intends = dated.has(english.INTENDS)
    foretells = intends or dated.changes or dated.has(english.UNDER_WAY)
    if dated.is_owed_then:
        return not mention.reread or start - now <= _FURTHEST_GUESS or intends
    if kind == "relative" and start > now:
        # "Owns The Day After Tomorrow" has none of these.
        return planned or foretells or lead == "from" or dated.happens_once
    verbs = english.ADJECTIVE.sub("", dated.clause)
    if not intends and lead not in ("for", "to") and english.PAST.search(verbs):
        return False
    if kind != "relative" and lead != "until" and not dated.changes:
        is_one_time = kind in ("date", "offset") or lead == "by"
        if dated.has(english.HABIT) and not (planned and is_one_time):
            return False
        if mention.reread and start - now > _FURTHEST_GUESS and not foretells:
            return False
    if planned or dated.happens_once or dated.names_its_day:
        return True
    if kind in ("cyclic", "offset"):
        # "Tokens expire in 24 hours" is a rule.
        return dated.has(english.BEGINS) or (dated.changes and dated.has(english.UNDER_WAY))
    if lead == "from" and kind != "month":
        return True
    # "Is learning Greek this year" names no day to wait for.
    return (intends or dated.changes) if kind == "relative" else foretells


def _due(dated: _DatedClause, now: datetime, planned: bool) -> Due:
    mention = dated.mention
    start, over = mention.period
    is_vague = (over - start).days >= _DAYS_IN_A_MONTH
    # What fills the time up to some day is due on that day.
    if start <= midnight(now) or (mention.lead == "until" and mention.kind == "month"):
        start, is_vague = over - DAY_LONG, False
    # What is owed "in October" is not late on the 2nd. "Next Friday" is one day, of two.
    elif dated.is_owed and mention.lead != "before" and not _WEEKDAY.search(dated.clause):
        start = max(start, over - DAY_LONG) if not mention.part.startswith("end") else start
    at = _at_time_of_day(start, dated.clause) if start == midnight(start) else start
    over = max(over, days(at).end)
    if dated.has(english.LASTS):
        return Due(at, None)
    if mention.lead in ("from", "after") or dated.has(english.BEGINS):
        if mention.lead == "between" or dated.has(_DURATION):
            return Due(at, over)
        is_brief = dated.has(english.BEGINS) and dated.has(english.OCCASION)
        return Due(at, over + _LONGEST_OCCASION if is_brief else None)
    # What is planned for some month is as often a change in life as an occasion.
    is_done = not is_vague or mention.lead in ("by", "before") or dated.has(english.ERRAND)
    return Due(at, over if dated.happens_once or (planned and is_done) else None)


def _after_stay(text: str, named: Period, over: datetime) -> datetime:
    """The end of a stay that begins by `over`, if the text gives its length."""
    stay = _DURATION.search(text)
    # "A two-week course" has a length, and "the mid-year review" has none.
    if not stay or not re.fullmatch(COUNT, count := stay["count"] or stay["number"] or "1"):
        return over
    end = over + length({"count": count, "unit": stay["unit"]})
    # A fortnight in October ends with October.
    whole = named.end - named.start
    return over if whole.days >= _DAYS_IN_A_MONTH and end - over < whole else end


def _at_time_of_day(day: datetime, clause: str) -> datetime:
    named = _TIME_OF_DAY.search(clause)
    usual = _HOURS[named[0]] if named else 0
    for clock in _CLOCK.finditer(clause):
        if clock["at"] == "at" or clock["half"] or clock["mark"] == ":":
            hour = int(clock["hour"])
            if clock["half"]:
                hour = hour % 12 + 12 * (clock["half"] == "p")
            elif hour < 12 and clock["hour"][0] != "0" and (usual > 12 or (hour < 7 and not usual)):
                hour += 12
            zone = UTC if clock["utc"] else day.tzinfo
            moment = day.replace(hour=hour, minute=int(clock["minute"] or 0), tzinfo=zone)
            return moment.astimezone(day.tzinfo)
    return day.replace(hour=usual)


def tells_of_a_deed(statement: str) -> bool:
    """A quick test, which every statement passes that could meet some obligation."""
    if len(statement) > _MAX_DEED_CHARACTERS or "?" in statement:
        return False
    return bool(_deeds(_plain(statement))) and not _NOT_YET.search(lowered(statement))


def meets(statement: str, obligation: str) -> DeedVerdict | None:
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
    may_leave_some = has_another_sum or names_part_of_a_list(said, obligation)
    return "done" if is_same and is_whole and not may_leave_some else "may_be_done"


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
    """The terms that are ids, such as INV-2041 and 88213, and unlike a day or a small sum."""
    return {term for term in some if len(term) > 3 and any(map(str.isdigit, term))}
