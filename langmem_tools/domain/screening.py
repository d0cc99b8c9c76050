"""Finds secrets and personal data in text, so that a save can refuse or redact them.

Secrets are API keys, tokens, private keys and passwords. Personal data is email addresses, and
phone, card, account and national id numbers. Both are found by their form, without a model.
"""

import importlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from langmem_tools.errors import ConfigurationError

SecretsPolicy = Literal["reject", "redact", "allow"]
PiiPolicy = Literal["allow", "redact", "reject"]

REDACTED = "[REDACTED]"


class Finding(NamedTuple):
    """What was found, as a message would name it, and where in the text."""

    kind: str
    start: int
    end: int


Detector = Callable[[str], Iterable[Finding]]


def redact(text: str, findings: Iterable[Finding]) -> str:
    parts, position = [], 0
    for finding in sorted(findings, key=lambda finding: finding.start):
        if finding.start >= position:
            parts += [text[position : finding.start], REDACTED]
        position = max(position, finding.end)
    return "".join([*parts, text[position:]])


# Secrets

# Formats that their issuers made recognisable. A long unbroken run tells `sk-...` from a slug.
_ISSUED = r"""(?<![\w-])(?P<secret>
      sk-(?=[\w-]{0,99}?(?:[A-Za-z0-9]{16}|[A-Z0-9][A-Za-z0-9]{7}))[\w-]{20,}
    | [sr]k_(?:live|test)_\w{16,} | whsec_\w{24,}
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b
    | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
    | xox[abeprs]-[\w-]{10,} | xapp-\d-[\w-]{10,}
    | https://hooks\.slack\.com/services/[\w/]{20,}
    | AIza[\w-]{30,} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}
    | (?:hf|npm|gsk|r8|lmt)_[A-Za-z0-9]{30,} | (?:xai|pplx)-[A-Za-z0-9]{40,}
    | pypi-AgE[\w-]{30,} | lsv2_[ps][tk]_\w{30,} | do[opr]_v1_[0-9a-f]{40,}
    | shp(?:at|ss|ca)_[0-9a-f]{32} | SG\.[\w-]{16,}\.[\w-]{16,}
    | \d{8,10}:AA[\w-]{30,}
    | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}
)"""
_PRIVATE_KEY = r"""(?P<secret>
    -----BEGIN[ ][A-Z0-9 ]{0,30}PRIVATE[ ]KEY(?:[ ]BLOCK)?-----
    .*?(?:-----END[ ][A-Z0-9 ]{0,40}-----|\Z)
)"""
_URL_PASSWORD = r"""://(?P<user>[^\s/:@]{0,256}):(?!\d+[?\#])(?P<secret>[^\s/]{1,256})
    @(?=(?P<host>\w[\w.-]{0,255}|\[[\w:]{0,64}))"""
_AUTHORIZATION = r"\b(?i:bearer|authorization:[ ]basic)[ ]+(?P<secret>[\w.~+/=-]{16,})"
_GIVEN_AS = r"""["']?(?:[ ]{0,3}[=:]|[ ]is:?[ ])[ ]{0,3}["'`]?"""
_NAMED_KEY = rf"""(?i:(?:api|access|secret|account|auth)[ _-]?key|secret|token)
    {_GIVEN_AS}(?P<secret>[\w+/=-]{{20,}})"""
_NAMED_PASSWORD = rf"""(?i:passw(?:or)?d){_GIVEN_AS}(?P<secret>[^\s"'`,;]{{6,}}(?<!\.))"""

_FLAGS = re.VERBOSE | re.DOTALL | re.ASCII
# The last field says whether a match must also look random, which rules out words and names.
_PATTERNS = [
    ("a private key", re.compile(_PRIVATE_KEY, _FLAGS), False),
    ("an API key or token", re.compile(_ISSUED, _FLAGS), False),
    ("a password in a URL", re.compile(_URL_PASSWORD, _FLAGS), False),
    ("an access token", re.compile(_AUTHORIZATION, _FLAGS), True),
    ("an API key or token", re.compile(_NAMED_KEY, _FLAGS), True),
    ("a password", re.compile(_NAMED_PASSWORD, _FLAGS), True),
]

_PLACEHOLDER = re.compile(
    r"\$\{.*\}|\$[A-Z_]+|\{.*\}|<.*>|\[.*\]|%\w+%|\*+|x{3,}|\.{3}|…"
    # The word for a secret, where an example would have one: `mysql://user:pass@host`.
    r"|(?i:(?:(?:your|my|db|user)[_-]?)?(?:pass(?:wd|word)?|pwd?|secret|token)(?:[_-]here)?)"
)
# What images and tutorials set up, on a host that only the developer's own machine can reach.
_DEFAULT_PASSWORD = re.compile(
    r"postgres|guest|root|admin|mysql|redis|mongo|rabbit(?:mq)?|minioadmin|neo4j|elastic|example"
    r"|changeme|test|dev|local|user|app|docker|mysecretpassword"
)
_LOCAL_HOST = re.compile(
    r"[a-z][\w-]*|127(?:\.\d+){3}|0\.0\.0\.0|\[::1|host\.docker\.internal"
    r"|[\w.-]+\.(?:localhost|test)|(?:[\w.-]+\.)?example\.(?:com|org)"
)
# Variable names, paths, and hyphenated words such as "12-characters" or "bcrypt-hashed-v2".
_NAME = re.compile(
    r"[A-Z0-9]+(?:_[A-Z0-9]+)+|[~.]?/.*|(?:[a-z]+|v?\d{1,4})(?:[-_/+](?:[a-z]+|v?\d{1,4}))+"
    r"|(?i:argon2(?:id?|d)?|pbkdf2|sha-?\d+|base64|1password)\b.*"
)


def find_secrets(text: str) -> Iterator[Finding]:
    for kind, pattern, must_look_random in _PATTERNS:
        for match in pattern.finditer(text):
            value = match["secret"]
            is_public = _PLACEHOLDER.fullmatch(value) or _is_local_default(match.groupdict())
            if not is_public and (not must_look_random or _is_random(value)):
                yield Finding(kind, *match.span("secret"))


def _is_local_default(url: dict[str, str]) -> bool:
    """As in `postgres:postgres@localhost`. On a real host, a weak password is still a secret."""
    if not _LOCAL_HOST.fullmatch(url.get("host", "").rstrip(".").lower()):
        return False
    password = url["secret"]
    repeats_the_user = password == url["user"] and not _is_random(password)
    return repeats_the_user or bool(_DEFAULT_PASSWORD.fullmatch(password))


def _is_random(value: str) -> bool:
    mixed = any(char.isdigit() for char in value) and any(char.isalpha() for char in value)
    return mixed and not _NAME.fullmatch(value)


# Personal data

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
# Forms that only phone numbers have. They count even if nobody has that number.
_DIALLED = re.compile(
    r"\(?\+.*|(?:1[ .-]?)?\(?\d{3}(?:\) ?|[ .-])\d{3}[ .-]\d{4}.*|\(?0[1-9](?:\D{0,2}\d){8,9}"
)


def find_pii(text: str) -> Iterator[Finding]:
    for match in _EMAIL.finditer(text) if "@" in text else ():
        yield Finding("an email address", *match.span())
    if not any(map(str.isdigit, text)):
        return
    for kind, shape, module in _NUMBERS:
        for match in shape.finditer(text):
            if module is None or _has_valid_digits(module, match[0]):
                yield Finding(kind, *match.span())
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


def _span(found: Any) -> Finding:
    start, end = found if isinstance(found, tuple | list) else (found.start, found.end)
    return Finding("personal data", start, end)


def _has_valid_digits(module: str, number: str) -> bool:
    # Luhn's algorithm is the one check that takes no separators.
    digits = re.sub(r"\D", "", number) if module == "luhn" else number
    return bool(importlib.import_module(f"stdnum.{module}").is_valid(digits))


def _phone_numbers(text: str) -> Iterator[Finding]:
    import phonenumbers  # Here, since most programs never ask and its tables load slowly.

    # Any country with its +code. Without one, numbers as North America and Britain write them.
    for region in ("US", "GB"):
        for match in phonenumbers.PhoneNumberMatcher(text, region, phonenumbers.Leniency.POSSIBLE):
            is_bare = region == "US" and match.raw_string.isdigit()
            if _DIALLED.fullmatch(match.raw_string) or (
                is_bare and phonenumbers.is_valid_number(match.number)
            ):
                yield Finding("a phone number", match.start, match.end)


# A program's own logs

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys()


class RedactingFilter(logging.Filter):
    """Redacts a record's message, traceback and extra text. Add it to a handler.

    `detector` is what `MemoryEngine` takes as `pii_detector`.
    """

    def __init__(self, detector: object = None) -> None:
        super().__init__()
        self._detect = as_detector(detector)

    def filter(self, record: logging.LogRecord) -> bool:
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):
            # Left alone, logging would report this mistake with the arguments unredacted.
            message = f"{record.msg} {record.args}"
        if (redacted := self._redacted(message)) != message:
            record.msg, record.args = redacted, None
        if record.exc_info:
            trace = record.exc_text or logging.Formatter().formatException(record.exc_info)
            record.exc_text = self._redacted(trace)
            if record.exc_text != trace:
                record.exc_info = None
        for name in {*(vars(record).keys() - _STANDARD_FIELDS), "stack_info"}:
            if isinstance(value := getattr(record, name), str):
                setattr(record, name, self._redacted(value))
        return True

    def _redacted(self, text: str) -> str:
        return redact(text, [*find_secrets(text), *self._detect(text)])
