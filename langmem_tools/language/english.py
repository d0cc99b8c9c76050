"""The English word lists that the readers of this package share.

A pattern that only one reader needs stands beside that reader.
"""

import re
from typing import Any, cast


class _LazyPattern:
    """Compiles on first use. Long patterns are slow to compile, and a new process needs few."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, method)
        return method


def any_of(words: str) -> re.Pattern[str]:
    """Matches any of these patterns as whole words. In them, `_` stands for a space."""
    choices = "|".join(words.split()).replace("_", " ")
    return cast("re.Pattern[str]", _LazyPattern(rf"\b(?:{choices})\b"))


def multiline(pattern: str) -> re.Pattern[str]:
    """A pattern in which line breaks and their indents mean nothing, but spaces do."""
    return cast("re.Pattern[str]", _LazyPattern(re.sub(r"\n\s*", "", pattern), re.IGNORECASE))


# Words in general.

STOP_WORDS = """
    a about after again all also am an and any anything are as at be because been before being both
    but by can cannot could did do does doing during each for from had has have having he her here
    hers herself him himself his how i if in into is it its itself just me might more most must my
    myself no nor not of off on once only or other our ours out over own please shall she should so
    some something such than that the their theirs them themselves then there these they this those
    through to too until up us user very was we were what when where which while who whom whose why
    will with would you your yours yourself
"""
# Hardly another language spells a common word like these.
ONLY_ENGLISH = """the and with from that this about my our user's i'm i've forget now uses have not
    what where when who how should every prefers takes likes loves love lives works runs pays
    them they been were into dislike dislikes hates enjoys moved stopped switched needs wants works
    drinks drives plays owns it you does can user she his use need like keep run pay get"""
_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_NUMBERS.split())} | {
    word: f"{value}0" for value, word in enumerate(_TENS.split(), 2)
}
MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n['’]t\b", re.IGNORECASE)
OLD = "old|previous|former"
IRREGULAR_PAST = """was were had did went got met saw took made came left began ran won lost bought
    sold gave wrote flew ate broke fell found paid spent sent told said quit built became drove grew
    spoke felt held taught heard brought caught chose swam slept"""
# Verbs that say what kind of fact a statement is, and nothing of whom or what it is about.
PLAIN_VERBS = """live work drive use run own take go play like love hate prefer want need enjoy eat
    drink study speak wear read write pay earn ride keep avoid dislike get make buy stay rent attend
    follow answer reply give show include explain call base"""

# People, and what must not be overlooked about them.

# The words of one line mean the same.
PEOPLE = """
    mother mum mom mam mama mummy mommy
    father dad papa daddy
    parents
    sister
    brother
    son boy
    daughter girl
    wife
    husband
    partner spouse
    girlfriend
    boyfriend
    grandmother grandma gran granny nan nana
    grandfather grandpa grandad granddad
    grandson
    granddaughter
    aunt auntie
    uncle
    cousin
    niece
    nephew
    friend
    colleague coworker teammate
    neighbour neighbor
    boss manager
    flatmate roommate housemate
    kids children child kid baby toddler
"""
# Which of its kind a system is, or which of a family a person.
ENVIRONMENTS = """
    production prod
    staging stg
    development dev
    sandbox
    qa uat
    preview
    mr
    mrs
"""
# The words of one line exclude each other, beyond the antonyms that WordNet has. "/" is "or".
CONTRASTS = """
    frontend backend
    north south east west
    inbound/incoming outbound/outgoing/return
    read write/wrote
    primary secondary/replica
    minimum/min maximum/max
    older/elder/oldest/eldest younger/youngest
    first second third
    morning afternoon evening/night
    weekday weekend
    spring summer autumn winter
    breakfast lunch dinner/supper
    arrival/arrive/land departure/depart/takeoff
    start/begin/began end/finish
    join quit
    accept/approve/allow reject/decline/deny/block
    give/gave/send/sent receive/got
    landlord tenant
    teacher/tutor student/pupil
    upper lower
    target/goal/expected actual/current
"""
# The same, but only beside one word: "logs in" and "logs out".
PARTICLES = """
    on off
    in out
    up down
    before after
    above below
    over under
    with without
    for against
"""
HOUSEHOLD_MEMBERS = """son daughter child kid baby toddler wife husband partner spouse mum mom
    mother dad father parent brother sister grandma grandpa grandmother grandfather aunt uncle niece
    nephew cousin girlfriend boyfriend family dog cat"""
HEALTH = any_of(r"""
    al+[eé]rg\w+ anaphyla\w+ epi-?pen intoleran\w+ co?eliac gluten lactose (?:pea)?nuts? shellfish
    diabet\w+ insulin epilep\w+ seizures? asthma\w* inhaler pacemaker heart blood kidneys? liver
    pregnan\w+ breastfeed\w+ medic(?:ation|ine|al)\w* drugs? doses? \d+_?mg prescri\w+ doctor's
    \w+(?:cillin|farin|profen|statin|pril|olol|mycin|azepam|codone|formin) aspirin nsaids? opioids?
    anticoagul\w+ immun(?:o|e_system)\w* chemo\w* dialysis transplant cancer stroke surgery injur\w+
    migraines? faint\w* dementia chok(?:e|es|ing) wheelchair disab(?:ility|ilities) deaf
    (?<!-)blind(?:ness)? step-free sober sobriety alcohol\w* addict\w+ suicid\w+ self-harm ptsd
    eating_disorder anorexi\w+ panic_attacks? (?:can't|cannot|must_not|never)_(?:eat|swim|drink)s?
    life-threatening hospital\w* emergency restraining_order abus(?:er|ive) stalk\w+ violen\w+
    kills? fatal deadly deficiency disease syndrome disorder stings? reactions?
    shock oxygen copd tablets? pills? stents? ha?emophili\w+
    safety unsafe danger\w* toxic poison\w*
""")

# Whether a statement tells of a change.

# Words, and pairs of words joined by "_", that place a statement in time or in doubt.
CUES = {
    "change": """switched switching swapped replaced replaces replacing changed moved relocated
        migrated upgraded downgraded renamed rebranded rewrote rewritten ported transferred traded
        rescheduled postponed pushed slipped shifted converted reassigned promoted became become
        took_over taken_over takes_over inherited handed instead rebuilt redefined superseded
        favour_of favor_of place_of went_over back_to come_round come_around settled actually""",
    "amount": """raised increased reduced lowered cut bumped extended shortened trimmed doubled
        halved grown risen rose tightened up_to down_to went_up gone_up up_from down_from""",
    "stop": """stopped quit quits cancelled canceled dropped ditched abandoned scrapped shelved sold
        left ended retired resigned removed closed withdrew withdrawn discontinued decommissioned
        no_longer any_more anymore no_more gave_up given_up gone_off called_off broke_up split_up
        after_all for_good got_rid shut_down pulled_out laid_off is_off come_off came_off died
        divorced separated lapsed gone lifted revoked axed binned""",
    "done": "finished completed complete done fixed resolved passed healed recovered paid",
    "present": "now nowadays these_days going_forward since currently henceforth",
    "former": "old previous former previously formerly",
    "start": "new newly started began begun joined just bought got took_up taken_up signed hired",
    "addition": """also too another second additional added alongside as_well addition extra both
        still remains continues""",
    "doubt": """might may maybe perhaps could would if whether considering considers thinking
        wondering hoping hopes dreams tempted evaluating comparing toying eyeing curious proposed
        suggested suggests suggesting recommends debating weighing exploring almost nearly
        trying tried trial looking_at looking_into some_day someday one_day undecided possibly
        idea yet""",
    "intent": """will plan plans planning intends wants_to want_to going_to about_to next applied
        aiming soon is_moving am_moving are_moving i'm_moving relocating leaving""",
    "passing": """this_week this_weekend this_month today tonight tomorrow yesterday until while
        temporarily temporary visiting staying borrowing covering on_holiday on_vacation this_once
        for_now last_night""",
    "past": "used_to grew_up ago originally born childhood teenager as_child lived worked",
    "denial": "not no never cannot nor without",
    "dislike": "hates hate dislikes dislike avoids avoid refuses detests loathes can't_stand",
    "liking": "likes like loves love enjoys enjoy fan fond keen adores",
    "choice": "prefers prefer preferred favourite favorite rather main primary default usual",
    "indefinite": "a an some",
    "whole": "all every everything entirely completely fully only",
}

# Whether a dated statement is a habit, a thing of the past, a one-off or a lasting change.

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
PAST = any_of(
    rf"{IRREGULAR_PAST} did(?:n't)? been kept written done used died agreed \w{{2,}}[^e\W]ed"
)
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
UNDERTAKEN = any_of("(?:was_|were_|been_)?promised agreed committed owed told said")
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
    deaf blind disabled dyslexic autistic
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
    (?:first|last)_day put_(?:me|him|her|them)_on fit(?:ted|ting)? implant\w* transplant\w*
    hand\w*_over shut\w*_down launch(?:es|ing) learning_\w+_for
    go(?:es|ing)?_(?:up|live|veg\w+|\w+-(?:time|free)|to_(?:university|college|school))
    (?:will|going_to)_(?:be_(?:an?|the|based|using)|live|use|work_(?:at|as|for)|own|report|cost)
""")
