"""Reads what may hold in every turn: wishes about answers, health and safety, and whose it is."""

import re

from langmem_tools.domain.validation import fold
from langmem_tools.language.dates import lowered
from langmem_tools.language.names import RELATIVES, Name, opening_name
from langmem_tools.language.patterns import any_of, multiline
from langmem_tools.language.words import terms

# A household's constraints hold in every turn. More people than this are a list of clients.
HOUSEHOLD = 5
# Models give these types to a wish about how to answer as often as they give it "instruction".
WISH_TYPES = frozenset({"preference", "feedback"})

_HEALTH = any_of(r"""
    al+[eé]rg\w+ anaphyla\w+ epi-?pen intoleran\w+ co?eliac gluten lactose (?:pea)?nuts? shellfish
    diabet\w+ insulin epilep\w+ seizures? asthma\w* inhaler pacemaker heart blood kidneys? liver
    pregnan\w+ breastfeed\w+ medic(?:ation|ine|al)\w* drugs? doses? \d+_?mg prescri\w+ doctor's
    \w+(?:cillin|farin|profen|statin|pril|olol|mycin|azepam|codone|formin) aspirin nsaids? opioids?
    anticoagul\w+ immun(?:o|e_system)\w* chemo\w* dialysis transplant cancer stroke surgery injur\w+
    migraines? faint\w* dementia chok(?:e|es|ing) wheelchair disab(?:ility|ilities) deaf
    (?<!-)blind(?:ness)? step-free sober sobriety alcohol\w* addict\w+ suicid\w+ self-harm ptsd
    eating_disorder anorexi\w+ panic_attacks? (?:can't|cannot|must_not|never)_(?:eat|swim|drink)s?
    life-threatening hospital\w* emergency restraining_order abus(?:er|ive) stalk\w+ violen\w+
    safety unsafe danger\w* toxic poison\w*
""")
_HEALTH_UNSPACED = re.compile("过敏|過敏|アレルギー|알레르기|аллерг|糖尿病")

_ANSWERS = """answers?|repl(?:y|ies)|responses?|explanations?|bullet(?: point)?s|emojis?|jargon
    |markdown|preambles?|disclaimers?|caveats|apologies|small talk|pleasantries|exclamation marks
    |em.dashes|(?:\\w+ )?tone|follow-up questions|code (?:examples|samples|first)|tl;?dr
    |(?:metric|imperial) units|(?:british|american|uk|us) (?:english|spelling)|plain english
    |brevity"""
_ANSWERING = """answer(?:ed)?|reply|respond|explain|address(?:ed)? (?:me|them|him|her|as|by)
    |(?:call|refer to) (?:me|the user)(?! (?:on|at|after|before|back|when|if|tomorrow)\\b)
    |(?:call|refer to) (?:them|him|her) (?:as|by)|be (?:called|addressed|spoken to)(?! (?:on|at)\\b)
    |(?:speak|talk|write)(?: \\w+)? to (?:me|the user)|(?:communicate|chat|converse) in
    |(?:start|begin|open|end|close) with ['"“‘]|apologi[sz]e|cite
    |(?:be|keep it|keep things) (?:more |less )?(?:brief|short|concise|blunt|direct
        |formal|verbose)"""
_ORDER = """(?:[^:]{1,40}: |when [^,]{1,40}, )?
    (?:(?:please|always|never|only|do not|don't|stop|from now on,?) )*"""
_WISHES = """prefers?|responds best to|wants?|likes?|loves?|dislikes?|hates?|expects?
    |asked|requested|would (?:like|prefer)|(?:doesn't|does not|don't) (?:like|want)"""
_WISH = multiline(rf"""
    ^{_ORDER}(?:{_ANSWERING})(?:ing)?\b
        (?!:| (?:(?:\w+ )?(?:is|was|are|were)|from|rate|times?|to (?!me\b|the user\b))\b)
    |^{_ORDER}(?:use|using|keep|give|make|format|avoid|skip|include|add|end|start|write|no)
        (?: \S+){{0,5}} (?:{_ANSWERS})\b
    |^(?:all |your )?(?:answers|replies|responses|explanations) (?:should|must|(?:are|were) too)\b
    |^(?:the )?(?:assistant|you) (?:should|must)\b
    |\b(?:{_WISHES})(?: (?!from|to\b)\S+){{0,4}} (?:{_ANSWERS})\b
        (?! (?:from|by (?:e?mail|post|phone)))
    |\b(?:{_WISHES})(?: (?:me|you|that you|the assistant))?(?: not)?(?: to)?(?: always| never)?
        \ (?:{_ANSWERING})\b(?! (?:to )?(?:e?mails?|calls|the phone|letters))
    |^(?:siempre |toujours |immer )?(?:responde|contesta|réponds|antworte|rispondi|responda)\b
""")
_MAX_WISH_CHARACTERS = 400

ONESELF = frozenset({"user", "the user", "me", "self", "myself", "i", "assistant"})
_OWN_OPENING = re.compile(r"(?:the )?user\b|i\b|my\b")
_ROLE = re.compile(r"(?:(?:the|our) )?(?:customer|client|patient|guest) (?=[^\W\d])", re.IGNORECASE)
_SAID_OF_A_PERSON = multiline(r"""
    ^\S+ (?:(?:is|has) (?:\S+ ){0,3}(?:allerg|intoleran|diabet|co?eliac|veg[ae]|asthma|epilep)
    |(?:cannot|can't|must not|doesn't|does not|never) (?:eat|have|take|drink)|prefers|wants|likes
    |(?:corp|inc|ltd|llc|gmbh|plc)\b)
""")


def bears_on_safety(text: str) -> bool:
    """Whether overlooking this could hurt someone."""
    text = lowered(text)
    return bool(_HEALTH.search(text) or _HEALTH_UNSPACED.search(text))


def is_wish_about_answers(text: str) -> bool:
    """Whether a text says how the assistant is to answer, as "always reply in Spanish" does."""
    return len(text) <= _MAX_WISH_CHARACTERS and bool(_WISH.search(lowered(text)))


def other_party(text: str, subject: str | None, user: str) -> Name | None:
    """The named person or thing that a memory is about, unless that is the user or a relative."""
    if _OWN_OPENING.match(lowered(text[:20])) or fold(subject or "") in ONESELF:
        return None
    name = Name.of(subject) if subject else _person_named(text)
    if name is None or not name.parts or name.terms <= terms(user) or name.parts[0] in RELATIVES:
        return None
    return name


def _person_named(text: str) -> Name | None:
    """One capitalised word opens "Deploys must wait" too, so it needs more to count as a name."""
    role = _ROLE.match(text)
    rest = text[role.end() :] if role else text
    name = opening_name(rest)
    is_named = name and (name.is_full or name.parts[0].isdigit() or role)
    return name if is_named or _SAID_OF_A_PERSON.match(lowered(rest)) else None
