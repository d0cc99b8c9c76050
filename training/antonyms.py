"""Writes the package's list of antonyms from WordNet 3.0.

python -m training.antonyms /usr/share/wordnet  # where Debian's wordnet-base puts it
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from langmem_tools.language.opposites import ANTONYMS
from langmem_tools.language.words import terms

_PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
# The rule for prefixes covers these.
_WITH_A_PREFIX = re.compile(r"(?:un|non|dis)(\w+) \1|(\w+) (?:un|non|dis)\2")


def pairs(folder: Path, part: str) -> Iterator[tuple[str, str]]:
    """The antonyms in one of WordNet's data files, whose layout is in wndb(5)."""
    lines = (folder / f"data.{part}").read_text().splitlines()
    synsets = {line[:8]: line.partition("|")[0] for line in lines if not line.startswith(" ")}

    def word(offset: str, number: str) -> str:
        return synsets[offset].split()[2 + 2 * int(number, 16)].partition("(")[0]

    for offset, synset in synsets.items():
        for other, source, target in re.findall(r" ! (\d{8}) \w (\w\w)(\w\w)", synset):
            yield word(offset, source), word(other, target)


def irregular_forms(folder: Path, part: str) -> dict[str, list[str]]:
    """Such as "lent" for "lend", which no stemmer brings together."""
    forms = defaultdict(list)
    for line in (folder / f"{part}.exc").read_text().splitlines():
        form, *words = line.split()
        for word in words if form.isalpha() and not form.endswith("ing") else ():
            forms[word].append(form)
    return forms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wordnet", type=Path)
    folder, lines = parser.parse_args().wordnet, set()
    for part in _PARTS_OF_SPEECH:
        forms = irregular_forms(folder, part)
        for pair in map(sorted, pairs(folder, part)):
            plain = " ".join(pair)
            are_content_words = re.fullmatch("[a-z]+ [a-z]+", plain) and all(map(terms, pair))
            if are_content_words and not _WITH_A_PREFIX.fullmatch(plain):
                lines.add(" ".join("/".join([word, *forms[word]]) for word in pair))
    ANTONYMS.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
