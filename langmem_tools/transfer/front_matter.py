"""YAML front matter: written strictly, and read as its writer meant it."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from langmem_tools.domain.place import Place
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import field_name

# libyaml is about ten times faster, where PyYAML was built with it.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_OPENING = re.compile(r"\s*---[ \t]*(?:\n|\Z)")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_MAX_CHARS = 300_000
_MAX_DEPTH = 16

# Words, and hexadecimal ids, that no version of YAML reads as anything but text.
_SIMPLE = re.compile(r"[^\W\d_](?:[\w ./()'-]*[\w.)])?|(?=[0-9be]*[acdf])[0-9a-f]+")
_RESERVED = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")

# A top-level key, what follows it, and the indented lines that continue that.
_ENTRY = re.compile(r"^(\w[\w -]{0,60}):(.*(?:\n[ \t]+\S.*)*)", re.MULTILINE)
_QUOTED = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+')(?:\s+#.*)?""", re.DOTALL)
_BLOCK_OR_NULL = re.compile(r"[|>][-+\d]{0,2}[ \t]*(?:\n|#\s|\Z)|(?:~|null|Null|NULL)\Z")
_PROSE = ("topic", "description", "subject", "source", "title")
# Where `007` or `no` is not a number or a flag.
_TEXT = (*_PROSE, "id", "type", "tags", "created_by", "verbatim")


class Document(NamedTuple):
    # Each key, its value and its line.
    entries: list[tuple[str, Any, int]]
    body: str
    body_line: int


def write(fields: dict[str, Any], body: str) -> str:
    lines = "".join(f"{key}: {_inline(value)}\n" for key, value in fields.items())
    return f"---\n{lines}---\n\n{body}\n"


def _inline(value: object) -> str:
    """A JSON value as YAML on one line, which PyYAML's dumper cannot be made to promise."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)}: {_inline(v)}" for key, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, float):
        # YAML 1.1 takes 1e+17 for text.
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    if not isinstance(value, str):
        return json.dumps(value)
    if _SIMPLE.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    escaped = (c if c.isprintable() and c not in '"\\' else _escape(c) for c in value)
    return f'"{"".join(escaped)}"'


def _key(key: str) -> str:
    # YAML wants a key of over 1,024 characters announced.
    return text if len(text := _inline(key)) < 250 else f"? {text} "


def _escape(char: str) -> str:
    return json.dumps(char)[1:-1] if char < "\x7f" else f"\\U{ord(char):08x}"


def read(text: str, name: str) -> Document:
    opening = _OPENING.match(text)
    if opening is None:
        return Document([], text, 1)
    first_line = opening[0].count("\n") + 1
    closing = _CLOSING.search(text, opening.end())
    start = Place(name, max(first_line - 1, 1))
    if closing is None:
        raise start.error("the front matter is never closed. End it with a line of ---.")
    matter = text[opening.end() : closing.start()]
    if len(matter) > _MAX_CHARS:
        raise start.error(f"the front matter is over {_MAX_CHARS:,} characters. Shorten it.")
    entries = _Parser(name, first_line).entries(_ENTRY.sub(_quote_prose, _untab(matter)))
    return Document(entries, text[closing.end() :], text.count("\n", 0, closing.end()) + 1)


def _untab(matter: str) -> str:
    """YAML forbids the tabs that editors indent with."""
    return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), matter)


def _quote_prose(entry: re.Match[str]) -> str:
    """Quote a value that was written as plain words, though YAML would see syntax in it."""
    key, rest = entry[1], entry[2]
    value = rest.strip()
    is_prose = field_name(key).lower() in _PROSE
    if not rest.split("\n")[0].strip() or _BLOCK_OR_NULL.match(value) or _QUOTED.fullmatch(value):
        return f"{key}: {rest}"
    if not is_prose and not re.match(r"\w.*:(?: |$)", value.partition(" #")[0]):
        return f"{key}: {rest}"
    # `# like this` is a comment, but `room #12` is not.
    words = " ".join(re.split(r"\s#\s", line)[0].strip() for line in value.split("\n"))
    return "{}: '{}'{}".format(key, words.replace("'", "''"), "\n" * rest.count("\n"))


class _Parser:
    """Builds JSON values from YAML's nodes, and so never runs a constructor or follows an alias."""

    def __init__(self, name: str, first_line: int) -> None:
        self._name, self._first_line = name, first_line

    def entries(self, matter: str) -> list[tuple[str, Any, int]]:
        try:
            self._screen(matter)
            root = yaml.compose(matter, _Loader)
        except yaml.MarkedYAMLError as error:
            # An unclosed quote or a line without a colon is at fault where it began.
            began = "scanning" in (error.context or "") or "flow" in (error.context or "")
            mark = error.context_mark if began else error.problem_mark
            raise self._error(mark, f"invalid front matter: {error.problem}.") from None
        except yaml.YAMLError:
            raise self._error(None, "the front matter holds control characters.") from None
        if root is None:
            return []
        if not isinstance(root, yaml.MappingNode):
            raise self._error(root.start_mark, "front matter must be lines of `key: value`.")
        return [
            (key, self._value(node, as_text=_is_text(key)), self._first_line + mark.line)
            for key, node, mark in self._pairs(root)
        ]

    def _screen(self, matter: str) -> None:
        depth = 0
        for event in yaml.parse(matter, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise self._error(event.start_mark, "this is nested too deeply. Flatten it.")
            if isinstance(event, yaml.AliasEvent):
                raise self._error(event.start_mark, "YAML aliases are not read. Write it out.")
            if (getattr(event, "tag", None) or "").startswith("tag:yaml.org,2002:python"):
                raise self._error(event.start_mark, "Python objects are not read. Remove it.")

    def _pairs(self, node: yaml.MappingNode) -> list[tuple[str, yaml.Node, Any]]:
        pairs: dict[str, tuple[str, yaml.Node, Any]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key.start_mark, "a key must be text. Quote this value.")
            if key.value in pairs and self._value(pairs[key.value][1]) != self._value(value):
                raise self._error(key.start_mark, "this key is given twice. Keep one.")
            pairs[key.value] = (key.value, value, key.start_mark)
        return list(pairs.values())

    def _value(self, node: yaml.Node, *, as_text: bool = False) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {key: self._value(value) for key, value, _ in self._pairs(node)}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, as_text=as_text) for item in node.value]
        kind = node.tag.rpartition(":")[2]
        if kind in ("int", "float", "bool") and not as_text:
            # Only what JSON would also read so: not `no`, `0123` or `12:30`.
            with suppress(ValueError):
                return json.loads(node.value.lower())
        return None if kind == "null" else node.value

    def _error(self, mark: Any, problem: str) -> InvalidInputError:
        return Place(self._name, self._first_line + (mark.line if mark else 0)).error(problem)


def _is_text(key: str) -> bool:
    name = field_name(key)
    return name.lower() in _TEXT or name.endswith("_id")
