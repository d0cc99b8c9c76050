"""The YAML at the top of a Markdown note: written strictly, and read as its writer meant it."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable
from langmem_tools.transfer.fields import FORMAT_KEY, field_name, is_field, plain_key
from langmem_tools.transfer.files import Place

# libyaml is about ten times faster, where PyYAML was built with it.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BaseDumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

_OPENING = re.compile(r"\s*---[ \t]*(?:\n|\Z)")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_MAX_CHARS = 300_000
_MAX_DEPTH = 16

# A top-level key, what follows it, and the indented lines that continue that.
_ENTRY = re.compile(r"^(\w[\w -]{0,60}):(.*(?:\n[ \t]+\S.*)*)", re.MULTILINE)
_QUOTED = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+')(?:\s+#.*)?""", re.DOTALL)
_BLOCK_OR_NULL = re.compile(r"[|>][-+\d]{0,2}[ \t]*(?:\n|#\s|\Z)|(?:~|null|Null|NULL)\Z")
_PROSE = ("topic", "description", "subject", "source", "title")
# The keys whose values are always text, even `007` or `no`.
_TEXT = (*_PROSE, "id", "type", "tags", "created_by", "verbatim")
# Keys that, like our own fields, show a block to be front matter.
_USUAL_KEYS = ("title", "date", "aliases")


class Note(NamedTuple):
    # Each key, its value and its line.
    entries: list[tuple[str, Any, int]]
    body: str
    body_line: int


class _Dumper(_BaseDumper):  # type: ignore[misc]
    """Keeps a list on one line, and puts any text but plain words in double quotes."""

    def represent_data(self, data: object) -> Any:
        node = super().represent_data(data)
        if isinstance(data, list | tuple):
            node.flow_style = True
        elif isinstance(data, str) and not re.fullmatch(r"\w[\w ./()'-]*", data):
            node.style = '"'
        return node


def write(fields: dict[str, Any], body: str) -> str:
    matter = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return f"---\n{printable(matter)}---\n\n{body}\n"


def read(text: str, name: str) -> Note:
    first = _read_block(text, name)
    if not first.entries or any(field_name(key) == FORMAT_KEY for key, _, _ in first.entries):
        return first
    # Some tools add front matter above a note's own. A second block counts only if it has keys
    # that we know, since it may be plain text between two rules.
    with suppress(InvalidInputError):
        second = _read_block("\n" * (first.body_line - 1) + first.body, name)
        if any(is_field(key) or plain_key(key) in _USUAL_KEYS for key, _, _ in second.entries):
            return second._replace(entries=_merged(first.entries + second.entries))
    return first


def _merged(entries: list[tuple[str, Any, int]]) -> list[tuple[str, Any, int]]:
    """Where two values differ, the first counts, and the other is kept under a key of its own."""
    merged: dict[str, tuple[str, Any, int]] = {}
    for key, value, line in entries:
        name = field_name(key)
        old = merged[name][1] if name in merged else None
        if isinstance(old, dict) and isinstance(value, dict):
            value = value | old
        elif isinstance(old, list) and isinstance(value, list):
            value = old + value
        elif old not in (None, "", value):
            name = key = f"second {key}"
        merged[name] = (key, value, line)
    return list(merged.values())


def _read_block(text: str, name: str) -> Note:
    opening = _OPENING.match(text)
    if opening is None:
        return Note([], text, 1)
    first_line = opening[0].count("\n") + 1
    closing = _CLOSING.search(text, opening.end())
    start = Place(name, max(first_line - 1, 1))
    if closing is None:
        raise start.error("the front matter is never closed. End it with a line of ---.")
    matter = text[opening.end() : closing.start()]
    if len(matter) > _MAX_CHARS:
        raise start.error(f"the front matter is over {_MAX_CHARS:,} characters. Shorten it.")
    entries = _YamlReader(name, first_line).entries(_ENTRY.sub(_quote_prose, _untab(matter)))
    return Note(entries, text[closing.end() :], text.count("\n", 0, closing.end()) + 1)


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


class _YamlReader:
    """Builds JSON values from YAML's nodes, and so never runs a constructor or follows an alias."""

    def __init__(self, name: str, first_line: int) -> None:
        self._name, self._first_line = name, first_line

    def entries(self, matter: str) -> list[tuple[str, Any, int]]:
        try:
            self._refuse_unsafe(matter)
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

    def _refuse_unsafe(self, matter: str) -> None:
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
                raise self._error(key.start_mark, "this is no value. Fill it in, or quote it.")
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
