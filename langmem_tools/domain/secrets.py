"""Finds API keys, tokens, private keys and passwords in text."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

SecretsPolicy = Literal["reject", "redact", "allow"]

REDACTED = "[REDACTED]"


class Secret(NamedTuple):
    kind: str
    start: int
    end: int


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
# The last field says whether a match must also look random, as a word or a name does not.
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


def find_secrets(text: str) -> Iterator[Secret]:
    for kind, pattern, must_look_random in _PATTERNS:
        for match in pattern.finditer(text):
            value = match["secret"]
            is_public = _PLACEHOLDER.fullmatch(value) or _is_local_default(match.groupdict())
            if not is_public and (not must_look_random or _is_random(value)):
                yield Secret(kind, *match.span("secret"))


def redact(text: str, found: Iterable[Secret]) -> str:
    parts, position = [], 0
    for secret in sorted(found, key=lambda secret: secret.start):
        if secret.start >= position:
            parts += [text[position : secret.start], REDACTED]
        position = max(position, secret.end)
    return "".join([*parts, text[position:]])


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
