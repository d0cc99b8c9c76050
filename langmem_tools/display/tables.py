"""Results as HTML, in which stored text stays text."""

import html
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from langmem_tools.display.plot import recall_against_noise
from langmem_tools.display.rows import Row, Table, case_rows, table_of
from langmem_tools.domain.entry import shows_as_ended
from langmem_tools.domain.printable import printable

if TYPE_CHECKING:
    from langmem_tools.models import MemoryRecord

MAX_ROWS = 50
_SHOWN_CHARS = 280
# The other memories that a save reports.
_ASIDES = {
    "superseded": "Ended by this memory:",
    "linked": "Still holds, but may be outdated by this memory:",
    "related": "Related, and possibly contradicted:",
}

# Styles are inline, since front ends strip <style> from untrusted notebooks. Text takes the
# theme's colour, and the one other colour is translucent, so light and dark themes both work.
_TEXT = "text-align:start;vertical-align:top"
_SHORT = f"{_TEXT};white-space:nowrap"
_LONG = f"{_TEXT};white-space:pre-wrap;overflow-wrap:anywhere;min-width:16em;max-width:42em"
_FAINT = "opacity:0.7"
_BAR = "height:3px;background-color:rgba(66,140,235,0.8)"


def to_html(result: Any) -> str | None:
    """None for a list that holds other things, which a notebook then shows as plain text."""
    if hasattr(result, "pass_rate"):
        return _wrapped(_evaluation(result))
    try:
        table = table_of(result)
    except TypeError:
        return None
    parts = [_note(_summary(result, table)), _table(table)]
    if len(table.rows) > MAX_ROWS:
        parts.append(_note(f"The first {MAX_ROWS} of {len(table.rows):,} memories"))
    listed: list[MemoryRecord] = []
    for field, heading in _ASIDES.items():
        if memories := [memory for memory in getattr(result, field, ()) if memory not in listed]:
            listed += memories
            parts += [_note(heading), _table(table_of(memories))]
    if getattr(result, "text", ""):
        text = f'<pre style="white-space:pre-wrap">{_escape(result.text)}</pre>'
        parts.append(f"<details><summary>The text for the model</summary>{text}</details>")
    return _wrapped(parts)


def _evaluation(result: Any) -> list[str]:
    """The cases that failed come first, so that the row limit never hides one for a pass."""
    cases = sorted(case_rows(result), key=lambda case: case["passed"])
    rows = [
        f'<td style="{_LONG}">{_folded(case["message"])}</td>'
        f'<td style="{_SHORT}">{"passed" if case["passed"] else "<b>failed</b>"}</td>'
        f'<td style="{_LONG}">{_folded(case["why"])}</td><td style="{_SHORT}">{case["noise"]}</td>'
        for case in cases[:MAX_ROWS]
    ]
    more = f"The first {MAX_ROWS} of {len(cases):,} cases" if len(cases) > MAX_ROWS else ""
    table = _grid(["message", "result", "why", "noise"], rows)
    return [_note(result.summary), table, _note(more), recall_against_noise(result.thresholds)]


def _wrapped(parts: list[str]) -> str:
    # MathJax 2 and 3 each have a class that keeps "$5 or $6" from becoming a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _summary(result: Any, table: Table) -> str:
    count = len(table.rows)
    if hasattr(result, "tokens"):
        memories = "1 memory" if count == 1 else f"{count:,} memories"
        return f"Context: {memories}, {result.tokens:,} tokens"
    if hasattr(result, "deleted"):
        # The result does not say whether the run was dry, so neither can its table.
        deleted = len(result.deleted)
        return f"{deleted} deleted, unless this was a dry run" if deleted else "Nothing deleted"
    return "" if count else "No memories"


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    names = ["memory", *table.columns, "type", "scope", "updated (UTC)", "id"]
    return _grid(names, [_row(row, table.columns) for row in table.rows[:MAX_ROWS]])


def _grid(names: list[str], rows: list[str]) -> str:
    head = "".join(f'<th style="{_SHORT}">{name}</th>' for name in names)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        '<div style="overflow-x:auto"><table style="table-layout:auto;margin:0">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _row(row: Row, columns: list[str]) -> str:
    memory = row.memory
    labels = _note(" · ".join(_labels(memory)))
    cells = [
        *(_cell(row.cells.get(name, "")) for name in columns),
        _escape(memory.type),
        memory.scope,
        _time(memory.updated_at),
        f'<span style="font-family:monospace;{_FAINT}">{_escape(memory.id)}</span>',
    ]
    short = "".join(f'<td style="{_SHORT}">{cell}</td>' for cell in cells)
    return f'<td style="{_LONG}">{_folded(memory.content)}{labels}</td>{short}'


def _labels(memory: "MemoryRecord") -> Iterator[str]:
    if memory.pinned:
        yield "pinned"
    has_ended = shows_as_ended(memory, datetime.now(UTC))
    labels = {
        "subject": memory.subject,
        "topic": memory.topic,
        "description": memory.description,
        "tags": ", ".join(memory.tags),
        "source": memory.source,
        "ended" if has_ended else "valid until": memory.valid_until and _time(memory.valid_until),
        "superseded by": memory.superseded_by,
        "due": memory.due_at and _time(memory.due_at),
        "expires": memory.expires_at and _time(memory.expires_at),
        "confirmations": memory.confirmations,
        "metadata": memory.metadata
        and json.dumps(memory.metadata, ensure_ascii=False, default=str),
    }
    yield from (f"{name}: {label}" for name, label in labels.items() if label)


def _cell(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return _escape(value or "")
    return f'{value:.3f}<div style="{_BAR};width:{4 * value:.2f}em"></div>'


def _time(time: datetime) -> str:
    return time.isoformat(" ", "minutes").removesuffix("+00:00")


def _note(text: str) -> str:
    return f'<div style="{_FAINT}">{_folded(text)}</div>' if text else ""


def _folded(text: str) -> str:
    """Text, with whatever is past the first lines behind a click."""
    shown = "\n".join(text[:_SHOWN_CHARS].split("\n")[:6])
    if shown == text:
        return f'<div dir="auto">{_escape(text)}</div>'
    summary = f"<summary>{_escape(shown)}…</summary>"
    return f'<details dir="auto">{summary}{_escape(text[len(shown) :])}</details>'


def _escape(text: str) -> str:
    visible = printable(text.replace("\r\n", "\n"))
    # All on one line: in a Markdown export, a blank line would end the HTML and start Markdown.
    return html.escape(visible).replace("\n", "<br>")
