"""Reads what may hold in every turn: wishes about answers, and matters of health and safety."""

import re

from langmem_tools.language import english
from langmem_tools.language.dates import lowered
from langmem_tools.language.english import multiline

# Models give these types to a wish about how to answer as often as they give it "instruction".
WISH_TYPES = frozenset({"preference", "feedback"})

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
_TALKING = """say(?:ing)?|show|tell(?:ing)? me|ask(?:ing)?|suggest(?:ing)?|mention|repeat(?:ing)?
    |summari[sz]e|sugar-?coat(?:ing)?|give me|guess|assume|flatter|lecture|hedge"""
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
    |^(?:please )?(?:always|never|do not|don't|stop) (?:{_TALKING})\b
    |^(?:siempre |toujours |immer )?(?:responde|contesta|réponds|antworte|rispondi|responda)\b
""")
_MAX_WISH_CHARACTERS = 400


def bears_on_safety(text: str) -> bool:
    """Whether overlooking this could hurt someone."""
    text = lowered(text)
    return bool(english.HEALTH.search(text) or _HEALTH_UNSPACED.search(text))


def is_wish_about_answers(text: str) -> bool:
    """Whether a text says how the assistant is to answer, as "always reply in Spanish" does."""
    return len(text) <= _MAX_WISH_CHARACTERS and bool(_WISH.search(lowered(text)))
