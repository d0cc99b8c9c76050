"""Two ways to write a long regular expression so that it can be read."""

import re


def any_of(words: str) -> re.Pattern[str]:
    """Matches any of these patterns as whole words. In them, `_` stands for a space."""
    return re.compile(rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b")


def multiline(pattern: str) -> re.Pattern[str]:
    """A pattern in which line breaks and their indents mean nothing, but spaces do."""
    return re.compile(re.sub(r"\n\s*", "", pattern), re.IGNORECASE)
