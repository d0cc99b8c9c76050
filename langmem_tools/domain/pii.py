"""Finds email addresses, and phone, card, account and national id numbers, in text."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from langmem_tools.domain.secrets import Secret
from langmem_tools.errors import ConfigurationError

PiiPolicy = Literal["allow", "redact", "reject"]
Detector = Callable[[str], Iterable[Secret]]

_EMAIL = re.compile(
    r"(?<![\w.+%-])\w[\w.+%'-]{0,63}@(?:[^\W_][\w-]{0,62}\.){1,8}[^\W\d_]{2,24}\b(?!:\S)"
)

_ID = "a national id number"
# How each number is written, and the module of python-stdnum that checks its digits.
_NUMBERS = [
    (kind, re.compile(rf"(?<![\w-])(?<!\d\.)(?:{shape})(?![\w-]|\.\d)", re.ASCII), module)
    for kind, shape, module in (
        ("a card number", r"[2-6]\d{12,18}", "luhn"),
        ("a card number", r"[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5}", "luhn"),
        ("a bank account", r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?", "iban"),
        (_ID, r"\d{3}[ -]\d\d[ -]\d{4}", "us.ssn"),
        (_ID, r"9\d\d-\d\d-\d{4}", "us.itin"),
        (_ID, r"\d{3}[ -]\d{3}[ -]\d{3}", "ca.sin"),
        (_ID, r"\d{3}\.\d{3}\.\d{3}-\d\d", "br.cpf"),
        (_ID, r"\d{8}-?[A-Z]", "es.dni"),
        (_ID, r"[XYZ]-?\d{7}-?[A-Z]", "es.nie"),
        (_ID, r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d", "fr.nir"),
        (_ID, r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", "it.codicefiscale"),
        (_ID, r"\d\d \d{3} \d{3} \d{3}", "de.idnr"),
        (_ID, r"(?:\d\d)?\d{6}-\d{4}", "se.personnummer"),
        (_ID, r"\d{4} \d{4} \d{4}(?! \d)", "in_.aadhaar"),
        (_ID, r"\d{17}[\dX]", "cn.ric"),
        # Britain's National Insurance number has no check digit.
        (_ID, r"[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]", None),
    )
]
_SEVEN_DIGITS = re.compile(r"\d(?:[ ()./-]{0,3}\d){6}")
# Written as only phone numbers are, so that it counts even if nobody has that number.
_DIALLED = re.compile(
    r"\(?\+.*|(?:1[ .-]?)?\(?\d{3}(?:\) ?|[ .-])\d{3}[ .-]\d{4}.*|\(?0[1-9](?:\D{0,2}\d){8,9}"
)


def find_pii(text: str) -> Iterator[Secret]:
    for match in _EMAIL.finditer(text) if "@" in text else ():
        yield Secret("an email address", *match.span())
    if not any(map(str.isdigit, text)):
        return
    for kind, shape, module in _NUMBERS:
        for match in shape.finditer(text):
            if module is None or _has_valid_digits(module, match[0]):
                yield Secret(kind, *match.span())
    if _SEVEN_DIGITS.search(text):
        yield from _phone_numbers(text)


def as_detector(detector: Any) -> Detector:
    """The built-in detector, a Presidio analyzer, or a function from a text to spans."""
    if detector is None:
        return find_pii
    if hasattr(detector, "analyze"):
        return lambda text: map(_span, detector.analyze(text=text, language="en"))
    if callable(detector):
        return lambda text: map(_span, detector(text))
    raise ConfigurationError(
        "pii_detector must be a Presidio analyzer, or a function from a text to (start, end) pairs."
    )


def _span(found: Any) -> Secret:
    start, end = found if isinstance(found, tuple | list) else (found.start, found.end)
    return Secret("personal data", start, end)


def _has_valid_digits(module: str, number: str) -> bool:
    # Luhn's algorithm is the one check that takes no separators.
    digits = re.sub(r"\D", "", number) if module == "luhn" else number
    return bool(importlib.import_module(f"stdnum.{module}").is_valid(digits))


def _phone_numbers(text: str) -> Iterator[Secret]:
    import phonenumbers  # Here, since most programs never ask and its tables load slowly.

    # Any country with its +code. Without one, numbers as North America and Britain write them.
    for region in ("US", "GB"):
        for match in phonenumbers.PhoneNumberMatcher(text, region, phonenumbers.Leniency.POSSIBLE):
            is_bare = region == "US" and match.raw_string.isdigit()
            if _DIALLED.fullmatch(match.raw_string) or (
                is_bare and phonenumbers.is_valid_number(match.number)
            ):
                yield Secret("a phone number", match.start, match.end)
