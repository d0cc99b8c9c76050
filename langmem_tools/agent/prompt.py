"""The memories in one thread's prompt, kept so that the prompt only grows.

A provider's cache, and a model's signed reasoning, hold only while all that was sent before stays
the same. So each block stays where it was first put. Between calls a block is kept without its
memories' text, out of which a forget could not erase it, and is filled in again from the store.
"""

import hashlib
import json
import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NotRequired, TypedDict

from langmem_tools.agent.index import index_line
from langmem_tools.domain.block import (
    EXCERPT,
    MAY_BE_OUTDATED,
    QUOTED,
    entry_line,
    frame,
    has_label,
    lines_of,
    quote,
)
from langmem_tools.domain.entry import shows_as_ended
from langmem_tools.domain.messages import History
from langmem_tools.domain.obligations import is_overdue
from langmem_tools.engine import MemoryEngine, caller_of, get_many
from langmem_tools.errors import NotFoundError
from langmem_tools.models import ContextBlock, MemoryRecord

# A place in the prompt is this, or names the user message that a block goes before.
SYSTEM = ""

Kind = Literal["profile", "index", "recalled"]

_TEXT_FIELDS = ("content", "topic", "subject", "source", "description", "type")
# A gap for an excerpt says where it starts and ends: `{content 120 480}`.
_GAP = re.compile(rf"\{{({'|'.join(_TEXT_FIELDS)})(?: (\d+) (\d+))?\}}")
_MAX_KEPT = 2_000


class ShownLine(TypedDict):
    """A memory as it was shown, less its text."""

    id: str
    # Changes when the model should be told: with the text, an ending, or another due date.
    version: str
    # The line with gaps, as in `- [fact, 2026-01-08] {content}`. For a line of the index, the
    # labels that it had, less those that are text.
    form: str | dict[str, str | None]
    # Of the whole line. It picks out the text that fills the gaps from the memory's history.
    checksum: str


class ShownBlock(TypedDict):
    place: str
    kind: Kind
    # The strings are the frame and the headings.
    lines: list[ShownLine | str]
    # Of a profile: when it was added, in POSIX seconds.
    at: NotRequired[float]


class ThreadState(TypedDict):
    """Plain JSON with no memory's text, fit for a checkpoint."""

    blocks: list[ShownBlock]
    # Names the latest turn that was recalled for, and holds the permit to write about it.
    turn: str
    permit: str | None


class ThreadPrompt:
    """A thread's blocks, filled in from the store. What has been erased is left out."""

    def __init__(self, engine: MemoryEngine, blocks: Sequence[ShownBlock]) -> None:
        self.blocks = list(blocks)
        self._engine, self._now = engine, caller_of(engine).local_now()
        ids = {line["id"] for block in blocks for line in block["lines"] if isinstance(line, dict)}
        self._current = {record.id: record for record in get_many(caller_of(engine), ids)}
        # These have been sent. Later ones may still change.
        self._sent = len(blocks)
        self._fill()

    @property
    def texts(self) -> dict[str, str]:
        """What goes in each place."""
        return {place: "\n\n".join(texts) for place, texts in self._texts.items()}

    def add(
        self, place: str, kind: Kind, text: str, records: Sequence[MemoryRecord]
    ) -> list[MemoryRecord]:
        """Add a rendered block, less the records that the thread shows. Returns the rest.

        The records are in the order of their lines.
        """
        self._current |= {record.id: record for record in records}
        waiting, added, lines = iter(records), [], list[ShownLine | str]()
        for row in text.split("\n"):
            if not _is_memory(row):
                lines.append(row)
                continue
            record = next(waiting)
            if not self._shows(kind, record, row):
                form = _labels(record) if kind == "index" else _with_gaps(row, record)
                version = self._version(record, is_doubt=has_label(row, MAY_BE_OUTDATED))
                check = checksum(_filled(form, record))
                lines.append(ShownLine(id=record.id, version=version, form=form, checksum=check))
                added.append(record)
                if has_label(row, MAY_BE_OUTDATED):
                    self._take_back(record)
        if added:
            self.blocks.append(ShownBlock(place=place, kind=kind, lines=lines))
            if kind == "profile":
                self.blocks[-1]["at"] = self._now.timestamp()
            self._show(self.blocks[-1])
        return added

    def add_profile(self, place: str, block: ContextBlock, max_tokens: int) -> None:
        """Add what the thread's profile lacks, within one budget for the whole thread.

        Each message favours other lines of a profile that is over budget. Once the budget is
        spent, only what was saved since the first of them still joins.
        """
        began = min((one["at"] for one in self.blocks if "at" in one), default=None)
        unwanted = set()
        if began is not None:
            spent = sum(map(caller_of(self._engine).count_tokens, self._profile_texts))
            for record, row in lines_of(block):
                if not self._shows("profile", record, row):
                    spent += caller_of(self._engine).count_tokens(row)
                    if spent > max_tokens and record.updated_at.timestamp() <= began:
                        unwanted.add(row)
        text = "\n".join(row for row in block.text.split("\n") if row not in unwanted)
        self.add(place, "profile", text, [r for r, row in lines_of(block) if row not in unwanted])

    def add_changes(self, place: str, max_tokens: int) -> None:
        """Tell of what has changed or ended since it was shown. What does not fit waits a turn."""
        changed = [
            self._current[id]
            for id, version in self._shown[None].items()
            if version not in self._versions(self._current[id])
        ]
        successors = {r.superseded_by for r in changed if r.superseded_by} - self._shown[
            None
        ].keys()
        rows, told = [], []
        for record in [*changed, *get_many(caller_of(self._engine), successors)]:
            if max_tokens > 0:
                is_edit = record.id not in successors and not shows_as_ended(record, self._now)
                rows.append(entry_line(record, self._now, *["changed"] * is_edit))
                told.append(record)
                max_tokens -= caller_of(self._engine).count_tokens(rows[-1])
        self.add(place, "recalled", frame(rows), told)

    def _shows(self, kind: Kind, record: MemoryRecord, row: str) -> bool:
        if self._shown[None].get(record.id) not in self._versions(record):
            return False
        if kind != "index" and has_label(row, EXCERPT) and (record.id, row) in self._excerpts:
            return True
        # A line of the profile says all that a recalled one would. One of the index may not.
        kinds: list[Kind] = [kind, "profile"] if kind == "recalled" else [kind]
        versions = self._versions(record)
        if kind != "index" and has_label(row, MAY_BE_OUTDATED) and versions[1:]:
            # The thread may have been told that it ended.
            versions = versions[1:]
        return any(self._shown[one].get(record.id) in versions for one in kinds)

    def _take_back(self, record: MemoryRecord) -> None:
        """Do not say in one turn both that a memory has ended and that it may be outdated."""
        for block in self.blocks[self._sent :]:
            if block["kind"] == "recalled":
                lines = block["lines"]
                block["lines"] = [x for x in lines if isinstance(x, str) or x["id"] != record.id]
                self._fill()

    def _fill(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._profile_texts: list[str] = []
        # The version last shown: whole in each kind of block, and (under None) in any way.
        self._shown: defaultdict[Kind | None, dict[str, str | None]] = defaultdict(dict)
        self._excerpts: set[tuple[str, str]] = set()
        for block in self.blocks:
            self._show(block)

    def _show(self, block: ShownBlock) -> None:
        rows = []
        for line in block["lines"]:
            if isinstance(line, str):
                rows.append(line)
            elif line["id"] in self._current:
                row = next((r for r in self._fillings(line) if checksum(r) == line["checksum"]), "")
                # Its text can have gone from the history, while the memory lives on.
                version = line["version"] if row else None
                self._shown[None][line["id"]] = version
                if isinstance(line["form"], str) and has_label(row, EXCERPT):
                    self._excerpts.add((line["id"], row))
                else:
                    self._shown[block["kind"]][line["id"]] = version
                rows += [row] if row else []
        if any(map(_is_memory, rows)):
            text = "\n".join(_less_idle_headings(rows))
            self._texts[block["place"]].append(text)
            if block["kind"] == "profile":
                self._profile_texts.append(text)

    def _fillings(self, line: ShownLine) -> Iterator[str]:
        yield _filled(line["form"], self._current[line["id"]])
        with suppress(NotFoundError):
            for earlier in self._engine.history(line["id"]):
                yield _filled(line["form"], earlier)

    def _versions(self, record: MemoryRecord) -> list[str]:
        """The version of a line that is up to date and, if there is one, of a doubting line."""
        return list(dict.fromkeys(self._version(record, is_doubt=d) for d in (False, True)))

    def _version(self, record: MemoryRecord, *, is_doubt: bool) -> str:
        has_ended = shows_as_ended(record, self._now)
        state = f"{record.content} {has_ended} {record.due_at}"
        if is_overdue(record, self._now):
            state += " overdue"
        # Confirming a guessed ending moves `updated_at`, and the model is then told.
        return checksum(f"{state} {record.updated_at}" if is_doubt and has_ended else state)


def checksum(text: str) -> str:
    # Short on purpose: enough to tell one memory's texts apart, too little to read one from.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def still_in_view(blocks: Iterable[ShownBlock], places: Sequence[str]) -> list[ShownBlock]:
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
    if has_label(row, EXCERPT):
        passage = QUOTED.findall(row)[-1]
        start = record.content.index(text := json.loads(passage))
        fields[passage] = f"content {start} {start + len(text)}"
    return QUOTED.sub(lambda text: f"{{{fields[text[0]]}}}" if text[0] in fields else '""', row)


def _labels(record: MemoryRecord) -> dict[str, str | None]:
    # A restatement can add a label, and leaves no earlier version.
    return {"type": record.type} | {n: None for n in _TEXT_FIELDS if getattr(record, n) is None}


def _filled(form: str | dict[str, str | None], record: MemoryRecord) -> str:
    def filling(gap: re.Match[str]) -> str:
        text = getattr(record, gap[1]) or ""
        return quote(text[int(gap[2]) : int(gap[3])] if gap[2] else text)

    if isinstance(form, str):
        return _GAP.sub(filling, form)
    return index_line(record.model_copy(update=form))


class RecentThreads:
    """The threads that this process served last, known again by what was said in them.

    `owner` tells apart the callers who might say the same. `places` name the user messages, and
    may be other names each time that a history is sent.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, tuple[ThreadState, Sequence[str]]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(
        self, owner: object, history: History, places: Sequence[str], thread: ThreadState
    ) -> None:
        key = _keys(owner, history)[-1]
        with self._lock:
            self._kept[key] = thread, places
            self._kept.move_to_end(key)
            if len(self._kept) > _MAX_KEPT:
                self._kept.popitem(last=False)

    def this_turn(
        self, owner: object, history: History, places: Sequence[str]
    ) -> ThreadState | None:
        """The thread as it was kept for the latest user message."""
        return self._find(_keys(owner, history)[-1:], places)

    def earlier_turn(
        self, owner: object, history: History, places: Sequence[str]
    ) -> ThreadState | None:
        """The thread as it was last kept before the latest user message."""
        return self._find(_keys(owner, history)[1:-1], places)

    def _find(self, keys: Sequence[bytes], places: Sequence[str]) -> ThreadState | None:
        kept = next(filter(None, map(self._kept.get, reversed(keys))), None)
        if kept is None:
            return None
        thread, old_places = kept
        new = {SYSTEM: SYSTEM} | dict(zip(old_places, places, strict=False))
        blocks = [b | {"place": new[b["place"]]} for b in thread["blocks"] if b["place"] in new]
        return thread | {"blocks": blocks}


def _keys(owner: object, history: History) -> list[bytes]:
    """One for no message, and one for the history up to each user message."""
    said = hashlib.sha256(repr(owner).encode())
    keys, answer = [said.digest()], ""
    for message in history:
        # Of all that follows a question, only the answer is sure to be sent again.
        if message["role"] == "assistant":
            answer = message["content"]
        elif message["role"] == "user":
            said.update(repr((answer, message["content"])).encode())
            keys.append(said.digest())
    return keys
