"""The memories in one thread's prompt, kept so that the prompt only grows.

A provider's cache, and a model's signed reasoning, hold only while all that was sent before stays
the same. So each block stays where it was first put. Between calls a block is kept without its
memories' text, out of which a forget could not erase it, and is filled in again from the store.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, TypedDict

from langmem_tools.agent.index import index_line
from langmem_tools.domain.block import QUOTED, entry_line, frame, quote
from langmem_tools.domain.entry import shows_as_ended
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import NotFoundError
from langmem_tools.models import MemoryRecord

# A place in the prompt is this, or names the user message that a block goes before.
SYSTEM = ""

Kind = Literal["profile", "index", "recalled"]

_TEXT_FIELDS = ("content", "topic", "subject", "source", "description", "type")
_GAP = re.compile(rf"\{{({'|'.join(_TEXT_FIELDS)})\}}")


class Line(TypedDict):
    """A memory as it was shown, less its text."""

    id: str
    # Changes when the model should be told: with the text, an ending, or another due date.
    version: str
    # The line with gaps, as in `- [fact, 2026-01-08] {content}`. For a line of the index, the
    # labels that it had, less those that are text.
    form: str | dict[str, str | None]
    # Of the whole line. It picks out the text that fills the gaps from the memory's history.
    checksum: str


class Block(TypedDict):
    place: str
    kind: Kind
    # The strings are the frame and the headings.
    lines: list[Line | str]


class ThreadPrompt:
    """A thread's blocks, filled in from the store. What has been erased is left out."""

    def __init__(self, engine: MemoryEngine, blocks: Sequence[Block]) -> None:
        self.blocks = list(blocks)
        self._engine, self._now = engine, engine.local_now()
        ids = {line["id"] for block in blocks for line in block["lines"] if isinstance(line, dict)}
        self._current = {record.id: record for record in engine.get_many(ids)}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        # The version last shown: in each kind of block, and (under None) in any.
        self._shown: defaultdict[Kind | None, dict[str, str | None]] = defaultdict(dict)
        for block in blocks:
            self._show(block)

    @property
    def texts(self) -> dict[str, str]:
        """What goes in each place."""
        return {place: "\n\n".join(texts) for place, texts in self._texts.items()}

    def add(
        self, place: str, kind: Kind, text: str, records: Sequence[MemoryRecord]
    ) -> list[MemoryRecord]:
        """Add a rendered block, less the records that the thread shows. Returns the rest."""
        self._current |= {record.id: record for record in records}
        waiting, added, lines = list(records), [], list[Line | str]()
        for row in text.split("\n"):
            if not _is_memory(row):
                lines.append(row)
                continue
            record = next(r for r in waiting if kind == "index" or row.endswith(quote(r.content)))
            waiting.remove(record)
            if not self._shows(kind, record):
                form = _labels(record) if kind == "index" else _with_gaps(row, record)
                version, check = self._version(record), checksum(_filled(form, record))
                lines.append(Line(id=record.id, version=version, form=form, checksum=check))
                added.append(record)
        if added:
            self.blocks.append(Block(place=place, kind=kind, lines=lines))
            self._show(self.blocks[-1])
        return added

    def add_changes(self, place: str, max_tokens: int) -> None:
        """Tell of what has changed or ended since it was shown. What does not fit waits a turn."""
        changed = [
            self._current[id]
            for id, version in self._shown[None].items()
            if version != self._version(self._current[id])
        ]
        successors = {r.superseded_by for r in changed if r.superseded_by} - self._shown[
            None
        ].keys()
        rows, told = [], []
        for record in [*changed, *self._engine.get_many(successors)]:
            if max_tokens > 0:
                is_edit = record.id not in successors and not shows_as_ended(record, self._now)
                rows.append(entry_line(record, self._now, *["changed"] * is_edit))
                told.append(record)
                max_tokens -= self._engine.count_tokens(rows[-1])
        self.add(place, "recalled", frame(rows), told)

    def _shows(self, kind: Kind, record: MemoryRecord) -> bool:
        # A line of the profile says all that a recalled one would. One of the index may not.
        kinds: list[Kind] = [kind, "profile"] if kind == "recalled" else [kind]
        version = self._version(record)
        return self._shown[None].get(record.id) == version and any(
            self._shown[one].get(record.id) == version for one in kinds
        )

    def _show(self, block: Block) -> None:
        rows = []
        for line in block["lines"]:
            if isinstance(line, str):
                rows.append(line)
            elif line["id"] in self._current:
                row = next((r for r in self._fillings(line) if checksum(r) == line["checksum"]), "")
                # Its text can have gone from the history, while the memory lives on.
                version = line["version"] if row else None
                self._shown[block["kind"]][line["id"]] = self._shown[None][line["id"]] = version
                rows += [row] if row else []
        if any(map(_is_memory, rows)):
            self._texts[block["place"]].append("\n".join(_less_idle_headings(rows)))

    def _fillings(self, line: Line) -> Iterator[str]:
        yield _filled(line["form"], self._current[line["id"]])
        with suppress(NotFoundError):
            for earlier in self._engine.history(line["id"]):
                yield _filled(line["form"], earlier)

    def _version(self, record: MemoryRecord) -> str:
        return checksum(f"{record.content} {shows_as_ended(record, self._now)} {record.due_at}")


def checksum(text: str) -> str:
    # Short on purpose: enough to tell one memory's texts apart, too little to read one from.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def still_in_view(blocks: Iterable[Block], places: Sequence[str]) -> list[Block]:
    """Less the blocks whose messages were trimmed or summarised. Their memories can come again."""
    kept = {SYSTEM, *places}
    return [block for block in blocks if block["place"] in kept]


def _is_memory(row: str) -> bool:
    return row.startswith("- ")


def _less_idle_headings(rows: Sequence[str]) -> list[str]:
    """Less each heading whose lines have all been left out."""
    kept, has_lines = [], False
    for row in reversed(rows):
        is_heading = row.endswith(":") and not _is_memory(row)
        if has_lines or not is_heading:
            kept.append(row)
        has_lines = _is_memory(row) or (has_lines and not is_heading)
    return kept[::-1]


def _with_gaps(row: str, record: MemoryRecord) -> str:
    fields = {quote(getattr(record, name) or ""): name for name in reversed(_TEXT_FIELDS)}
    return QUOTED.sub(lambda text: f"{{{fields[text[0]]}}}" if text[0] in fields else '""', row)


def _labels(record: MemoryRecord) -> dict[str, str | None]:
    # A restatement can add a label, and leaves no earlier version.
    return {"type": record.type} | {n: None for n in _TEXT_FIELDS if getattr(record, n) is None}


def _filled(form: str | dict[str, str | None], record: MemoryRecord) -> str:
    if isinstance(form, str):
        return _GAP.sub(lambda gap: quote(getattr(record, gap[1]) or ""), form)
    return index_line(record.model_copy(update=form))
