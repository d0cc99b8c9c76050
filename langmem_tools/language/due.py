"""The coming time that a memory names, and when the memory will have passed.

Wrongly ending a true fact is worse than missing a plan, so each doubt is settled towards no time,
or towards a time without an end.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from langmem_tools.domain.obligations import is_owed
from langmem_tools.language import cues
from langmem_tools.language.date_patterns import COUNT, WEEKDAYS, length
from langmem_tools.language.dates import Mention, find_mentions, lowered
from langmem_tools.language.patterns import any_of
from langmem_tools.language.periods import DAY_LONG, Period, days, midnight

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


class Due(NamedTuple):
    # When it starts, or the time by which it must be done.
    at: datetime
    # When that time has surely passed. None if what the text says goes on from then.
    over: datetime | None


class _Statement(NamedTuple):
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
        return self.has(cues.LASTS, cues.BEGINS)

    @property
    def is_owed_then(self) -> bool:
        is_past = cues.PAST.search(cues.UNDERTAKEN.sub("", self.clause))
        return self.is_owed and self.names_one_time and not is_past and not self.has(cues.RULE)

    @property
    def names_one_time(self) -> bool:
        """Unlike "on the 1st" and "within 30 days"."""
        return self.mention.kind in ("date", "month", "relative") or self.has(_WEEKDAY)

    @property
    def names_its_day(self) -> bool:
        """Whether it has the form "X is on Thursday", of something that does not come round."""
        is_a_day = self.mention.kind in ("date", "cyclic") and self.mention.lead in ("on", "")
        is_a_day &= self.mention.period.end - self.mention.period.start < 2 * DAY_LONG
        is_fixture = self.has(cues.FIXTURE) and " with " not in self.clause
        return self.equates and is_a_day and not is_fixture and not self.has(cues.COMES_ROUND)

    @property
    def happens_once(self) -> bool:
        kind = self.mention.kind
        if self.mention.lead == "until" or self.has(cues.OCCASION, cues.ONE_FIXTURE):
            return True
        if kind in ("relative", "date"):
            return self.has(cues.ERRAND, cues.FIXTURE) or (self.equates and kind == "relative")
        # "The rent is due on the 1st" and "invoices must be paid in 30 days" are rules.
        return self.has(cues.ERRAND) and self.has(cues.UNDER_WAY, _PERSONAL)


def find_due(text: str, said_at: datetime, *, planned: bool) -> Due | None:
    """The coming time that a memory names, counted from when it was said.

    `planned` says that the memory is a plan, an event, a commitment or a goal, in which a bare
    date needs no other sign that it lies ahead.
    """
    if len(text) > _MAX_CHARACTERS:
        return None
    text = lowered(text)
    mentions = find_mentions(text, said_at, ahead=True)
    if not mentions or cues.RECURS.search(text) or cues.CALLED_OFF.search(text):
        return None
    if cues.CADENCE.search(text) and not (planned and mentions[0].kind in ("date", "relative")):
        return None
    dues: list[Due] = []
    lasts = bool(cues.STATE.search(text))
    owed = is_owed(text, "commitment" if planned and _BY.search(text) else "fact")
    for clause, statements in _clauses(text, mentions, owed):
        found = [_due(s, said_at, planned) for s in statements if _is_coming(s, said_at, planned)]
        dues += found
        # "Is allergic to nuts and sees the doctor tomorrow" is half a lasting fact.
        asides = (*_ADDS_DETAIL, *_GIVES_REASON) if planned else _ADDS_DETAIL
        aside = cues.INTENDS.search(clause) or (dues and clause.startswith(asides))
        lasts |= not found and (not aside or bool(cues.LASTS.search(clause)))
    if not dues:
        return None
    ends = [due.over for due in dues if due.over]
    if lasts or len(ends) < len(dues):
        return Due(dues[0].at, None)
    return Due(dues[0].at, _after_stay(text, mentions[0].period, max(ends)))


def _clauses(
    text: str, mentions: list[Mention], owed: bool
) -> Iterator[tuple[str, list[_Statement]]]:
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
            [_Statement(m, clause, text.endswith(copulas, 0, m.start), owed) for m in within],
        )


def _is_coming(statement: _Statement, now: datetime, planned: bool) -> bool:
    mention = statement.mention
    (start, end), kind, lead = mention.period, mention.kind, mention.lead
    if end <= now or lead == "since":
        return False
    intends = statement.has(cues.INTENDS)
    foretells = intends or statement.changes or statement.has(cues.UNDER_WAY)
    if statement.is_owed_then:
        return not mention.reread or start - now <= _FURTHEST_GUESS or intends
    if kind == "relative" and start > now:
        # "Owns The Day After Tomorrow" has none of these.
        return planned or foretells or lead == "from" or statement.happens_once
    verbs = cues.ADJECTIVE.sub("", statement.clause)
    if not intends and lead not in ("for", "to") and cues.PAST.search(verbs):
        return False
    if kind != "relative" and lead != "until" and not statement.changes:
        is_one_time = kind in ("date", "offset") or lead == "by"
        if statement.has(cues.HABIT) and not (planned and is_one_time):
            return False
        if mention.reread and start - now > _FURTHEST_GUESS and not foretells:
            return False
    if planned or statement.happens_once or statement.names_its_day:
        return True
    if kind in ("cyclic", "offset"):
        # "Tokens expire in 24 hours" is a rule.
        return statement.has(cues.BEGINS) or (statement.changes and statement.has(cues.UNDER_WAY))
    if lead == "from" and kind != "month":
        return True
    # "Is learning Greek this year" names no day to wait for.
    return (intends or statement.changes) if kind == "relative" else foretells


def _due(statement: _Statement, now: datetime, planned: bool) -> Due:
    mention = statement.mention
    start, over = mention.period
    is_vague = (over - start).days >= _DAYS_IN_A_MONTH
    # What fills the time up to some day is due on that day.
    if start <= midnight(now) or (mention.lead == "until" and mention.kind == "month"):
        start, is_vague = over - DAY_LONG, False
    # What is owed "in October" is not late on the 2nd. "Next Friday" is one day, of two.
    elif statement.is_owed and mention.lead != "before" and not _WEEKDAY.search(statement.clause):
        start = max(start, over - DAY_LONG) if not mention.part.startswith("end") else start
    at = _at_time_of_day(start, statement.clause) if start == midnight(start) else start
    over = max(over, days(at).end)
    if statement.has(cues.LASTS):
        return Due(at, None)
    if mention.lead in ("from", "after") or statement.has(cues.BEGINS):
        if mention.lead == "between" or statement.has(_DURATION):
            return Due(at, over)
        is_brief = statement.has(cues.BEGINS) and statement.has(cues.OCCASION)
        return Due(at, over + _LONGEST_OCCASION if is_brief else None)
    # What is planned for some month is as often a change in life as an occasion.
    is_done = not is_vague or mention.lead in ("by", "before") or statement.has(cues.ERRAND)
    return Due(at, over if statement.happens_once or (planned and is_done) else None)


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
