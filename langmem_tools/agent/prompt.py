"""The memories in one thread's prompt, kept so that the prompt only grows.

A provider's cache, and a model's signed reasoning, hold only while all that was sent before stays
the same. So each block stays where it was first put, and a later turn adds only what is new.

Between model calls the blocks are kept in a `ThreadState`, which goes into the agent's checkpoints.
A forget cannot reach those, so the state has gaps in place of the memories' text. `ThreadPrompt`
fills the gaps from the store for each call, and an erased memory's line is then gone.
"""

import hashlib
import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NotRequired, TypedDict

from langmem_tools.agent.index import index_line
from langmem_tools.domain.block import MAY_BE_OUTDATED, Block, Line, quote
from langmem_tools.domain.entry import shows_as_ended
from langmem_tools.domain.messages import History
from langmem_tools.domain.obligations import is_overdue
from langmem_tools.engine import MemoryEngine, caller_of, get_many
from langmem_tools.errors import NotFoundError
from langmem_tools.models import MemoryRecord

# A block's place is the system prompt, or else the name of the user message that it goes before.
SYSTEM = ""

BlockKind = Literal["profile", "index", "recalled"]

_TEXT_FIELDS = ("content", "topic", "subject", "source", "description", "type")
_GAP = re.compile(rf"\{{({'|'.join(_TEXT_FIELDS)})\}}")
_MAX_RECENT_TURNS = 2_000


# These three are stored in users' checkpoints, so their keys keep their names.


class ShownLine(TypedDict):
    """A memory as it was shown, less its text."""

    id: str
    # Changes when the model should be told again: with the text, an ending, or another due date.
    version: str
    # The line with gaps, as in `- [fact, 2026-01-08] {content}`. A line of the index is rendered
    # anew each time, and this then holds the fields to put back as they were.
    form: str | dict[str, str | None]
    # Of the whole line. If the memory was edited, this tells which earlier text fills the gaps.
    checksum: str
    # Where the part of the content that was shown starts and ends, if it was not shown whole.
    excerpt: NotRequired[list[int]]


class ShownBlock(TypedDict):
    place: str
    kind: BlockKind
    # The strings are the frame and the headings.
    lines: list[ShownLine | str]
    # When a block of the profile was added, in POSIX seconds.
    at: NotRequired[float]


class ThreadState(TypedDict):
    """What is kept of a thread between model calls: plain JSON, with no memory's text."""

    blocks: list[ShownBlock]
    # The name of the latest turn that memories were recalled for.
    turn: str
    # The user's erasure stamp when that turn began. The turn is saved only if it still holds.
    permit: str | None


class ThreadPrompt:
    """A thread's blocks, filled in from the store, to which this turn's can be added."""

    def __init__(self, engine: MemoryEngine, blocks: Sequence[ShownBlock]) -> None:
        self.blocks = list(blocks)
        self._engine, self._caller = engine, caller_of(engine)
        self._now = self._caller.local_now()
        ids = {line["id"] for block in blocks for line in block["lines"] if isinstance(line, dict)}
        self._records = {record.id: record for record in get_many(self._caller, ids)}
        # The model has had this many blocks. Those that are added now may still change.
        self._sent = len(blocks)
        self._fill_all()

    @property
    def texts(self) -> dict[str, str]:
        """What goes in each place."""
        return {place: "\n\n".join(texts) for place, texts in self._texts.items()}

    def add(self, place: str, kind: BlockKind, rows: Sequence[Line | str]) -> list[MemoryRecord]:
        """Add a block, less the lines that the thread already shows. Returns what was new."""
        kept: list[ShownLine | str] = []
        added = []
        for row in rows:
            if isinstance(row, str):
                kept.append(row)
                continue
            self._records[row.record.id] = row.record
            if not self._is_shown(row, kind):
                kept.append(self._without_text(row, kind))
                added.append(row.record)
                if MAY_BE_OUTDATED in row.labels:
                    self._withdraw(row.record)
        if added:
            block = ShownBlock(place=place, kind=kind, lines=kept)
            if kind == "profile":
                block["at"] = self._now.timestamp()
            self.blocks.append(block)
            self._fill(block)
        return added

    def add_profile(self, place: str, profile: Block, max_tokens: int) -> None:
        """Add what the thread's profile lacks, within one budget for the whole thread.

        When the profile is over budget, each message favours other lines of it, and together they
        would bring all. So once the budget is spent, only what was saved during the thread joins.
        """
        began = min((block["at"] for block in self.blocks if "at" in block), default=None)
        if began is not None:
            spent = sum(map(self._caller.count_tokens, self._profile_texts))
            lines = []
            for line in profile.lines:
                if not self._is_shown(line, "profile"):
                    spent += self._caller.count_tokens(line.render(self._now))
                    if spent <= max_tokens or line.record.updated_at.timestamp() > began:
                        lines.append(line)
            profile = replace(profile, lines=lines)
        self.add(place, "profile", profile.rows())

    def add_changes(self, place: str, max_tokens: int) -> None:
        """Tell of what has changed or ended since it was shown. What does not fit waits a turn."""
        changed = [
            self._records[id]
            for id, version in self._last_version.items()
            if version not in self._current_versions(self._records[id])
        ]
        successors = {record.superseded_by for record in changed if record.superseded_by}
        successors -= self._last_version.keys()
        lines = []
        for record in [*changed, *get_many(self._caller, successors)]:
            if max_tokens <= 0:
                break
            is_edit = record.id not in successors and not shows_as_ended(record, self._now)
            lines.append(Line(record, ("changed",) if is_edit else ()))
            max_tokens -= self._caller.count_tokens(lines[-1].render(self._now))
        self.add(place, "recalled", Block(lines, self._now).rows())

    def _is_shown(self, line: Line, kind: BlockKind) -> bool:
        """Whether the thread already tells the model all that this line would."""
        id, versions = line.record.id, self._current_versions(line.record)
        if self._last_version.get(id) not in versions:
            return False
        if line.excerpt and (id, checksum(line.render(self._now))) in self._excerpts:
            return True
        if MAY_BE_OUTDATED in line.labels:
            # Having been told that it has ended is not the same.
            versions = [self._version(line.record, is_doubted=True)]
        # A line of the profile says all that a recalled one would. One of the index may not.
        kinds: list[BlockKind] = [kind, "profile"] if kind == "recalled" else [kind]
        return any(self._whole_version[one].get(id) in versions for one in kinds)

    def _without_text(self, line: Line, kind: BlockKind) -> ShownLine:
        record = line.record
        form: str | dict[str, str | None]
        if kind == "index":
            # A restatement can change the type or fill an empty field, and leaves no history.
            empty = [name for name in _TEXT_FIELDS if getattr(record, name) is None]
            form, text = {"type": record.type} | dict.fromkeys(empty), index_line(record)
        else:
            form = line.render(self._now, lambda field, text: f"{{{field}}}")
            text = line.render(self._now)
        version = self._version(record, is_doubted=MAY_BE_OUTDATED in line.labels)
        shown = ShownLine(id=record.id, version=version, form=form, checksum=checksum(text))
        if line.excerpt:
            shown["excerpt"] = list(line.excerpt)
        return shown

    def _withdraw(self, record: MemoryRecord) -> None:
        """Drop this turn's line that says a memory has ended, as it only may be outdated."""
        for block in self.blocks[self._sent :]:
            if block["kind"] == "recalled":
                block["lines"] = [
                    line
                    for line in block["lines"]
                    if isinstance(line, str) or line["id"] != record.id
                ]
                self._fill_all()

    def _fill_all(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._profile_texts: list[str] = []
        # By id: the version last shown in any way, and the one last shown whole in each kind of
        # block. None stands for a line whose text is no longer to be had.
        self._last_version: dict[str, str | None] = {}
        self._whole_version: defaultdict[BlockKind, dict[str, str | None]] = defaultdict(dict)
        # The id and the checksum of each line that shows an excerpt.
        self._excerpts: set[tuple[str, str]] = set()
        for block in self.blocks:
            self._fill(block)

    def _fill(self, block: ShownBlock) -> None:
        """Make a block's text, and note what it shows."""
        rows: list[tuple[str, bool]] = []
        for line in block["lines"]:
            if isinstance(line, str):
                rows.append((line, False))
            elif line["id"] in self._records:
                id, text = line["id"], self._text_of(line)
                self._last_version[id] = line["version"] if text else None
                if text and "excerpt" in line:
                    self._excerpts.add((id, line["checksum"]))
                else:
                    self._whole_version[block["kind"]][id] = self._last_version[id]
                if text:
                    rows.append((text, True))
        if any(is_memory for _, is_memory in rows):
            text = "\n".join(_less_empty_headings(rows))
            self._texts[block["place"]].append(text)
            if block["kind"] == "profile":
                self._profile_texts.append(text)

    def _text_of(self, line: ShownLine) -> str | None:
        """The line exactly as it was shown. None if that text was erased from the history."""
        texts = (_filled(line, record) for record in self._now_and_before(line["id"]))
        return next((text for text in texts if checksum(text) == line["checksum"]), None)

    def _now_and_before(self, id: str) -> Iterator[MemoryRecord]:
        yield self._records[id]
        with suppress(NotFoundError):
            yield from self._engine.history(id)

    def _current_versions(self, record: MemoryRecord) -> list[str]:
        """The versions that an up-to-date line can have: without `may be outdated`, and with."""
        return [self._version(record, is_doubted=False), self._version(record, is_doubted=True)]

    def _version(self, record: MemoryRecord, *, is_doubted: bool) -> str:
        has_ended = shows_as_ended(record, self._now)
        state = f"{record.content} {has_ended} {record.due_at}"
        if is_overdue(record, self._now):
            state += " overdue"
        if is_doubted and has_ended:
            # Confirming a guessed ending moves `updated_at`, and the model must then be told.
            state += f" {record.updated_at}"
        return checksum(state)


def checksum(text: str) -> str:
    # Short on purpose: enough to tell one memory's texts apart, too little to read one from.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def still_in_view(blocks: Iterable[ShownBlock], places: Sequence[str]) -> list[ShownBlock]:
    """The blocks whose messages were not trimmed or summarised away."""
    kept = {SYSTEM, *places}
    return [block for block in blocks if block["place"] in kept]


def _filled(line: ShownLine, record: MemoryRecord) -> str:
    if not isinstance(line["form"], str):
        return index_line(record.model_copy(update=line["form"]))
    texts = {name: getattr(record, name) or "" for name in _TEXT_FIELDS}
    if "excerpt" in line:
        start, end = line["excerpt"]
        texts["content"] = record.content[start:end]
    return _GAP.sub(lambda gap: quote(texts[gap[1]]), line["form"])


def _less_empty_headings(rows: Sequence[tuple[str, bool]]) -> list[str]:
    """The rows' texts, less each heading with no memory under it. A row says if it is a memory."""
    kept, has_memories = [], False
    for text, is_memory in reversed(rows):
        if is_memory or not text.endswith(":"):
            kept.append(text)
            has_memories |= is_memory
        elif has_memories:
            kept.append(text)
            has_memories = False
    return kept[::-1]


class RecentThreads:
    """The states of the threads that this process served last, for agents with no checkpoints.

    A thread is recognised by what was said in it, and by an `owner` that tells apart callers who
    might say the same. `places` name its user messages, and may differ each time they are sent.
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
            if len(self._kept) > _MAX_RECENT_TURNS:
                self._kept.popitem(last=False)

    def this_turn(
        self, owner: object, history: History, places: Sequence[str]
    ) -> ThreadState | None:
        """The thread as it was kept for the latest user message."""
        return self._latest(_keys(owner, history)[-1:], places)

    def earlier_turn(
        self, owner: object, history: History, places: Sequence[str]
    ) -> ThreadState | None:
        """The thread as it was last kept before the latest user message."""
        return self._latest(_keys(owner, history)[1:-1], places)

    def _latest(self, keys: Sequence[bytes], places: Sequence[str]) -> ThreadState | None:
        """The state under the last key that has one, with its places given their new names."""
        kept = next(filter(None, map(self._kept.get, reversed(keys))), None)
        if kept is None:
            return None
        thread, old_places = kept
        renamed = {SYSTEM: SYSTEM} | dict(zip(old_places, places, strict=False))
        blocks = [
            block | {"place": renamed[block["place"]]}
            for block in thread["blocks"]
            if block["place"] in renamed
        ]
        return thread | {"blocks": blocks}


def _keys(owner: object, history: History) -> list[bytes]:
    """A key for the empty history, and one for the history up to each user message."""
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
