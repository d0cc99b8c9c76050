"""`hook`: gives a coding agent its memories when a session starts, and with each prompt.

The client runs it as a new process for each event, which comes as JSON on standard input. What a
session has been shown is kept between runs in a small file of ids and checksums, with no text.

Clients block the prompt when a hook exits with 2, so no failure here changes the exit code.
"""

import hashlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from langmem_tools.cli import options
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import say
from langmem_tools.errors import InvalidInputError, LangmemToolsError

if TYPE_CHECKING:
    from langmem_tools.agent.prompt import ShownBlock, ShownLine
    from langmem_tools.engine import MemoryEngine

# Claude Code passes on 10,000 characters of a hook's output and Codex about 10,000 bytes. Of more,
# the model sees only a preview.
MAX_BYTES = 9_900

_CURSOR_START, _GEMINI_PROMPT = "sessionStart", "BeforeAgent"
_STARTS = ("SessionStart", _CURSOR_START)
_PROMPTS = ("UserPromptSubmit", _GEMINI_PROMPT)
# The two places that a session's blocks can have: in this answer, or in an earlier one.
_NOW, _EARLIER = "now", "earlier"
_SESSION_SECONDS = 30 * 86_400


class HookEvent(NamedTuple):
    name: str
    session: str
    folder: Path
    prompt: str
    # Whether a session starts with its earlier messages still in view.
    is_resumed: bool


class _HookCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _complain(error.format_message())
            ctx.exit()


@click.command(cls=_HookCommand)
@click.option("--max-tokens", type=int, default=800, metavar="N", help="By default, 800.")
@options.limit(10)
@click.option(
    "--time-limit",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10,
    metavar="SECONDS",
    help="After this long, the prompt goes on without memories. By default, 10.",
)
@pass_target
def hook(target: CommandTarget, max_tokens: int, limit: int, time_limit: float) -> None:
    """Answer a coding agent's hook event, read from standard input.

    At the start of a session it prints the profile. For a prompt, it prints the memories that the
    prompt needs and that the session has not been shown. It always exits with 0.
    """
    with _never_blocking(time_limit):
        event = _read_event(sys.stdin.buffer.read())
        with _open_engine(target, event.folder) as engine:
            file = _session_file(target, engine, event.session)
            is_afresh = event.name in _STARTS and not event.is_resumed
            earlier = [] if is_afresh or not event.session else _load(file)
            if event.name in _STARTS:
                # Not every client keeps the profile when it resumes, so it is shown again.
                earlier = [block for block in earlier if block["kind"] != "profile"]
                _remove_old_sessions(file.parent)
            text, new = _recall(engine, event, earlier, max_tokens, limit)
            if text:
                click.echo(json.dumps(_answer(event, text)))
            # Gemini CLI gives the model a prompt's context for that turn only.
            if event.session and event.name != _GEMINI_PROMPT:
                _save(file, [*earlier, *new])


def _read_event(data: bytes) -> HookEvent:
    try:
        event = json.loads(data)
    except ValueError:
        event = None
    if not isinstance(event, dict):
        raise InvalidInputError("Standard input must be a hook's event, as a JSON object.")

    def text(*keys: str) -> str:
        return next((event[key] for key in keys if isinstance(event.get(key), str)), "")

    name = text("hook_event_name", "hookEventName")
    if name not in (*_STARTS, *_PROMPTS):
        raise InvalidInputError(
            f"The event {name!r:.60} gets no memories. Use: {', '.join([*_STARTS, *_PROMPTS])}."
        )
    # Cursor names its project's folders, with a slash before a Windows drive.
    roots = event.get("workspace_roots") or [text("cwd")]
    return HookEvent(
        name,
        session=text("session_id", "sessionId", "conversation_id"),
        folder=Path(re.sub(r"^/(?=[A-Za-z]:)", "", str(roots[0]))).resolve(),
        prompt=text("prompt") if name in _PROMPTS else "",
        is_resumed=text("source") == "resume",
    )


def _answer(event: HookEvent, text: str) -> dict[str, Any]:
    if event.name == _CURSOR_START:
        return {"additional_context": text}
    return {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}


def _open_engine(target: CommandTarget, folder: Path) -> "MemoryEngine":
    """The workspace is the event's repository or folder, as for MCP, unless one was named."""
    from langmem_tools.config import repository_of
    from langmem_tools.storage import resolve_location

    store = resolve_location(target.settings.location)
    if isinstance(store, Path) and not store.exists():
        raise InvalidInputError(f"There is no store at {store}. `langmem-tools stats` makes one.")
    if target.has_auto_workspace or target.settings.workspace_id is None:
        return target.open(workspace_id=repository_of(folder) or str(folder))
    return target.open()


def _recall(
    engine: "MemoryEngine",
    event: HookEvent,
    earlier: Sequence["ShownBlock"],
    max_tokens: int,
    limit: int,
) -> tuple[str, list["ShownBlock"]]:
    """What has changed, what the profile adds and what the prompt needs: as text, and as blocks."""
    from langmem_tools.agent.options import PROFILE_TOKENS
    from langmem_tools.agent.prompt import ThreadPrompt
    from langmem_tools.domain.messages import as_query
    from langmem_tools.engine import caller_of, context_block, profile_block, touch

    caller, query = caller_of(engine), as_query(event.prompt)
    # First, since the store and the model then load at the same time.
    recalled = context_block(caller, query, max_tokens=max_tokens, limit=limit) if query else None
    prompt = ThreadPrompt(engine, earlier)
    prompt.add_changes(_NOW, max_tokens)
    prompt.add_profile(_NOW, profile_block(caller, PROFILE_TOKENS, query or None), PROFILE_TOKENS)
    if recalled:
        touch(caller, prompt.add(_NOW, "recalled", recalled.rows()))
    text, new = prompt.texts.get(_NOW, ""), prompt.blocks[len(earlier) :]
    return (text, new) if len(text.encode()) <= MAX_BYTES else _cut_to_fit(engine, new)


def _cut_to_fit(
    engine: "MemoryEngine", blocks: Sequence["ShownBlock"]
) -> tuple[str, list["ShownBlock"]]:
    """Each line in turn, if there is room for it. One that is left out can come later."""
    from langmem_tools.agent.prompt import ThreadPrompt

    def with_only(kept: list["ShownLine"]) -> tuple[str, list["ShownBlock"]]:
        cut: list[ShownBlock] = [
            block | {"lines": [x for x in block["lines"] if isinstance(x, str) or x in kept]}
            for block in blocks
        ]
        return ThreadPrompt(engine, cut).texts.get(_NOW, ""), cut

    kept: list[ShownLine] = []
    for line in (line for block in blocks for line in block["lines"] if not isinstance(line, str)):
        if len(with_only([*kept, line])[0].encode()) <= MAX_BYTES:
            kept.append(line)
    return with_only(kept)


# What a session has been shown


def _session_file(target: CommandTarget, engine: "MemoryEngine", session: str) -> Path:
    import platformdirs

    from langmem_tools.engine import caller_of

    who = caller_of(engine).identity
    key = ascii([str(target.settings.location), who.tenant, who.user, session])
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    return platformdirs.user_state_path("langmem-tools") / "hook-sessions" / f"{name}.json"


def _load(file: Path) -> list["ShownBlock"]:
    """Without its file, or with one that was cut short, a session is shown its memories again."""
    try:
        return list(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):
        return []


def _save(file: Path, blocks: Sequence["ShownBlock"]) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_text(json.dumps([block | {"place": _EARLIER} for block in blocks]), "ascii")


def _remove_old_sessions(folder: Path) -> None:
    for file in folder.glob("*.json"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - _SESSION_SECONDS:
                file.unlink()


# Failing quietly


@contextmanager
def _never_blocking(seconds: float) -> Iterator[None]:
    """Turn any error into one line on standard error, and give up after this long."""

    def give_up() -> None:
        _complain(f"The store or the model took over {seconds:g} s. Try `langmem-tools stats`.")
        # The main thread may be waiting in a call that cannot be interrupted.
        os._exit(0)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    except (LangmemToolsError, OSError, ModuleNotFoundError) as error:
        _complain(str(error))
    except Exception as error:  # noqa: BLE001 - its message is left out, as it may quote a memory
        _complain(f"It failed with {type(error).__name__}.")
    finally:
        timer.cancel()


def _complain(message: str) -> None:
    say(f"langmem-tools hook: {' '.join(message.split())}", err=True)
