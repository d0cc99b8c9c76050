"""Words that say whose or which one is meant. Vectors hardly tell one of a kind from another."""

import re

# The words of one line mean the same.
_PEOPLE = """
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
_WHICH = """
    production prod
    staging stg
    development dev
    sandbox
    qa uat
    preview
    mr
    mrs
"""
# A word that stands for any of several people.
_COVERS = {
    "parents": {"mother", "father"},
    "kids": {"son", "daughter"},
    "partner": {"wife", "husband", "girlfriend", "boyfriend"},
}
_WORD = re.compile(r"[a-z]+")


def _by_word(lines: str) -> dict[str, str]:
    synonyms = [line.split() for line in lines.strip().splitlines()]
    return {word: line[0] for line in synonyms for word in line}


_PERSON_OF, _WHICH_OF = _by_word(_PEOPLE), _by_word(_WHICH)


def people_in(text: str) -> set[str]:
    """The relatives and other people whom a text mentions, each by one word: "mother" for Mum."""
    said = _WORD.findall(text.lower())
    forms = (form for word in said for form in (word, word.removesuffix("s")))
    return {_PERSON_OF[form] for form in forms if form in _PERSON_OF}


def environments_in(text: str) -> set[str]:
    """Which of its kind a system is, or which of a family a person: production, or Mrs."""
    return {_WHICH_OF[word] for word in _WORD.findall(text.lower()) if word in _WHICH_OF}


def are_other_people(ours: set[str], theirs: set[str]) -> bool:
    """Whether both mention people, and nobody in one can be somebody in the other."""
    ours, theirs = (some.union(*(_COVERS.get(one, ()) for one in some)) for some in (ours, theirs))
    return bool(ours and theirs) and ours.isdisjoint(theirs)
