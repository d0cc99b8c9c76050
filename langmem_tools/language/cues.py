"""Words that tell whether a dated statement is a habit, a memory, a one-off or a lasting change."""

import re

from langmem_tools.language.date_patterns import WEEKDAYS
from langmem_tools.language.patterns import any_of

RECURS = any_of(rf"""
    every each annually recurring
    always never usually normally typically often sometimes regularly generally tends? born
    (?:{"|".join(WEEKDAYS)}|weekday|weekend|morning|afternoon|evening)s
    (?<!end_)(?<!rest_)of_the_month
    (?:once|twice|times|days|hours)_(?:a|per)_(?:day|week|month|year) from_now_on name_day
    (?:birthday|bday|anniversary)(?!_(?:party|dinner|lunch|drinks|meal|trip|cake|present|gift))
    (?:dis)?likes loves hates enjoys prefers? i_(?:like|love|hate|enjoy)
""")
# "The annual review is this Friday" may still be one occasion.
CADENCE = any_of("daily nightly weekly fortnightly monthly quarterly yearly annual")
CALLED_OFF = any_of("cancell?ed called_off scrapped no_longer any_?more not_going")
PAST = any_of(r"""
    was were had did(?:n't)? been went got met saw took made came left began ran won lost bought
    sold gave wrote flew ate broke fell found paid spent sent told said quit built became drove
    spoke felt held taught heard brought caught chose swam slept kept written done used died agreed
    \w{2,}[^e\W]ed
""")
# "Is booked" and "a guided tour" are not in the past.
ADJECTIVE = re.compile(
    r"\b(?:is|are|am|be|being|get|gets|getting|an?|the|her|his|their|my|our)(?: not| now)? \w+ed\b"
)
INTENDS = any_of(r"""
    will won't shall \w+'ll going_to due deadline upcoming remind(?:er)? hopes? aims? expects?
    (?:plan|intend|want|need|promis|agree|decid|offer|arrang|ask|volunteer|commit)\w*_(?:\w+_)?to
    (?:has|have|got|is|are|about|supposed|meant|like)_to must should might rescheduled postponed
    (?:booked|scheduled|planned|promised|reserved|invited|registered|signed_up)_(?:.*_)?(?:for|to)
""")
UNDERTAKEN = any_of("(?:was_|were_|been_)?promised agreed committed owed")
# "Timesheets are due on Friday".
RULE = re.compile(r"^(?:all )?(?!the |my |our )(?:\w+ )?\w+s (?:are|must|should|have to)\b")
UNDER_WAY = re.compile(
    r"(?:^|\b(?:is|are|am|be|\w+'[ms]|\w+'re) (?:not |also |now )?)(?!\w*thing|morning)\w{2,}ing\b"
)
# The simple present tells of a habit: "plays tennis on Tuesday", "the vet is closed on Sunday".
HABIT = re.compile(
    r"^(?:(?:the )?user |s?he )?"
    r"(?!(?:ha|i|wa|need|want|plan|hope|aim|intend|expect|flie|leave|arrive|take)s\b)"
    r"\w+[^s'\W]s (?!(?:is|are|will|has|have|on|at|due|arrive|\w+ing)\b)"
    r"|\b(?:meets|opens|closes|runs|resets|happens|falls|go(?:es)? out|day is|night is)\b"
    r"|\b(?:is|are) (?:only |not )?"
    r"(?:open|available|held|busy|(?!book|schedul|plann|invit)\w+ed) [oi]n"
)

# What is over once it has happened.
OCCASION = any_of(r"""
    appointments? interviews? flights? trip holiday vacation exams? test wedding funeral party
    conference concert gig festival surgery operation viva defen[cs]e audition hearing demo
    presentation talk workshop webinar meetup hackathon offsite retreat reservation booking
    check-?up scan jab dentist doctor vet haircut inspection viewing ceremony reunion marathon race
    tournament recital audit post-?mortem visit honeymoon cruise tour summit barbecue tickets?
    train_to booked flies leaves_for arrives? visiting flying travell?ing attending staying
    coming hosting (?:car|van|bike|boiler|memorial|for_(?:a|its))_service mot
    going_(?:to|on|away|out|\w+ing) away on_leave out_of_(?:the_)?office (?:will|'ll)_be_(?:in|at)
""")
# The same, if something shows that it is no fixture: "a meeting", "the meeting tomorrow".
_FIXTURES = """meeting call class lesson session lunch dinner drinks date match game review shift
    rehearsal practice delivery maintenance release deploy launch play show evening off from_home"""
FIXTURE = any_of(_FIXTURES)
ONE_FIXTURE = re.compile(rf"\ban? (?:\S+ ){{0,2}}{FIXTURE.pattern}")
ERRAND = any_of(r"""
    (?:has|have|got|needs?|promised)_to must remind(?:er)? deadline (?<!wife_is_)(?<!she_is_)due
    (?:see|meet|call|ring|email|send|finish|ship|fix|speak|present|watch|cook|babysit|play|help)(?:t?p?ing)?
    come submit(?:ting)? giving_an? taking_\w+_(?:\w+_)?to (?:pick|drop)\w*_(?:\w+_)?(?:up|off)
""")

# "X is on Thursday" names one time, unless X comes round again.
COMES_ROUND = any_of(r"""
    day night stand-?up sync retro collection bins? rent payday christmas easter halloween
    thanksgiving diwali eid new_year
""")
# These say how someone is, which no date beside them ends.
STATE = any_of(r"""
    allergic intolerant diabetic asthmatic epileptic co?eliac vegan vegetarian diagnosed suffers
    (?:has|have|with)_(?:\w+_){0,3}(?:allergy|diabetes|asthma|epilepsy|cancer|disease|condition)(?!_\w+(?:ment|test|review|clinic|up)\b)
    lives?_(?:in|at|with) works?_(?:as|for) owns?_an? speaks?_(?!at|to|on|in|with)\w+
""")

BEGINS = any_of(r"start(?:s|ing)? begin(?:s|ning)? kicks_off")
# What follows from these stays true, or still matters, once the day has gone.
LASTS = any_of(r"""
    (?:mov|chang|replac)(?:e|es|ing)(?!_the) relocat\w+ emigrat\w+ transfer(?:s|ring) becom\w+
    switch(?:es|ing)? (?:migrat|upgrad|graduat|increas|ris)(?:e|es|ing) join(?:s|ing)? retir\w+
    quit(?:s|ting)? resign(?:s|ing)? notice (?:leav(?:es|ing)|to_leave)(?!_(?:for|at|on))
    stop(?:s|ping)? giv\w+_up tak\w+_(?:over|up|effect) drop(?:s|ping)(?!_(?:\w+_)?off) renam\w+
    turn(?:s|ing)?_(?:\d+|\w+ty|\w+teen|one|two|three|four|five|six|seven|eight|nine|ten) be_\d+
    expir\w+ renews renewal valid lapses? runs?_out (?:runs?|good|fixed|lasts?)_until ends ending
    matures? warranty effective onwards? as_of permanent(?:ly)? for_good deprecat\w+ end.of.life
    marry(?:ing)? married divorc\w+ adopt(?:s|ing)? baby pregnant expecting promot\w+ opens
    (?:buy|sell|get|clos|complet|collect|pick)\w*_(?:\w+_){0,3}(?:house|flat|home|car|puppy|dog|cat|kitten)
    new_(?:job|role|boss|manager|address|number|home|house|flat|apartment|car|phone|laptop|office)
    (?:first|last)_day hand\w*_over shut\w*_down launch(?:es|ing) learning_\w+_for
    go(?:es|ing)?_(?:up|live|veg\w+|\w+-(?:time|free)|to_(?:university|college|school))
    (?:will|going_to)_(?:be_(?:an?|the|based|using)|live|use|work_(?:at|as|for)|own|report|cost)
""")
