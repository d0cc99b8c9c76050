"""Draws tables and plots for notebooks, and builds pandas DataFrames.

A result describes itself as a `ResultTable` or in plain values, so nothing here knows the result
classes. All text is escaped: a stored memory never becomes HTML, Markdown or a formula.
"""

import base64
import html
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langmem_tools.errors import needs_extra
from langmem_tools.printable import printable

MAX_ROWS = 50
_SHOWN_CHARS, _SHOWN_LINES = 280, 6

# Styles are inline, since front ends strip <style> from untrusted notebooks. Text takes the
# theme's colour, and the other colours can be read on both a light and a dark page.
_CELL = "text-align:start;vertical-align:top"
_SHORT_CELL = f"{_CELL};white-space:nowrap"
_LONG_CELL = f"{_CELL};white-space:pre-wrap;overflow-wrap:anywhere;min-width:16em;max-width:42em"
_FAINT = "opacity:0.7"
_BAR = "height:3px;background-color:rgba(66,140,235,0.8)"
_GREY, _BLUE = "#808080", "#428ceb"

# The plot's size, and the edges of the area between its axes, in pixels.
_WIDTH, _HEIGHT = 520, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 470, 24, 232
_TICKS = 4

Fields = Mapping[str, Any]


class ResultTable(NamedTuple):
    """A row has a memory's fields, and under `columns` what the result says about that memory."""

    rows: Sequence[Fields]
    columns: Sequence[str] = ()
    caption: str = ""


def dataframe(
    rows: Sequence[Fields], columns: Sequence[str] | None = None, times: Sequence[str] = ()
) -> Any:
    """A DataFrame that has these columns even when empty. Those named in `times` are in UTC."""
    with needs_extra("pandas"):
        import pandas

    # The type is set, not inferred: a column of nothing but None must still compare with a time.
    frame = pandas.DataFrame(rows, columns=columns)
    return frame.astype(dict.fromkeys(times, "datetime64[us, UTC]"))


def page(*parts: str) -> str:
    """Pieces of HTML as one cell's output."""
    # MathJax 2 and 3 each have a class that keeps "$5 or $6" from becoming a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def note(text: str) -> str:
    return f'<div style="{_FAINT}">{_folded(text)}</div>' if text else ""


def behind_a_click(title: str, text: str) -> str:
    body = f'<pre style="white-space:pre-wrap">{_escape(text)}</pre>'
    return f"<details><summary>{_escape(title)}</summary>{body}</details>" if text else ""


def memory_table(table: ResultTable) -> str:
    if not table.rows:
        return note(table.caption or "No memories")
    headings = ["memory", *table.columns, "type", "scope", "updated (UTC)", "id"]
    rows = [_memory_row(row, table.columns) for row in table.rows[:MAX_ROWS]]
    return note(table.caption) + _grid(headings, rows) + _left_out(len(table.rows), "memories")


def case_table(cases: Sequence[Fields]) -> str:
    """An evaluation's cases. Failures come first, so the row limit never hides one for a pass."""
    rows = [
        _long_cell(_folded(case["message"]))
        + _short_cell("passed" if case["passed"] else "<b>failed</b>")
        + _long_cell(_folded(case["why"]))
        + _short_cell(str(case["noise"]))
        for case in sorted(cases, key=lambda case: case["passed"])[:MAX_ROWS]
    ]
    return _grid(["message", "result", "why", "noise"], rows) + _left_out(len(cases), "cases")


def recall_against_noise(thresholds: Sequence[Fields]) -> str:
    """A plot with a point for each of an evaluation's thresholds. SVG needs no plotting library."""
    most_noise = max(1, math.ceil(max(threshold["noise"] for threshold in thresholds)))

    def position(noise: float, recall: float) -> tuple[int, int]:
        x = _LEFT + (_RIGHT - _LEFT) * noise / most_noise
        return round(x), round(_BOTTOM - (_BOTTOM - _TOP) * recall)

    shapes = [
        _svg_text(
            _WIDTH // 2, _HEIGHT - 8, "noise, in lines a turn (the labels are min_confidence)"
        ),
        _svg_text(24, 12, "recall"),
    ]
    for share in (tick / _TICKS for tick in range(_TICKS + 1)):
        x, y = position(share * most_noise, share)
        shapes += [
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{_GREY}" opacity="0.25"/>',
            _svg_text(_LEFT - 26, y + 4, f"{share:.0%}"),
            _svg_text(x, _BOTTOM + 18, f"{share * most_noise:g}"),
        ]
    # Where several thresholds give the same point, it is labelled with the lowest.
    points = {
        position(threshold["noise"], threshold["recall"]): threshold["min_confidence"]
        for threshold in reversed(thresholds)
    }
    line = " ".join(f"{x},{y}" for x, y in points)
    shapes.append(f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    for (x, y), label in points.items():
        shapes.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{_BLUE}"/>')
        shapes.append(_svg_text(x + 18, y + 15, "none" if label is None else f"{label:g}"))
    return _image(shapes, "Recall against noise, for each min_confidence")


def _memory_row(row: Fields, columns: Sequence[str]) -> str:
    text = _folded(row["content"]) + note(" · ".join(_labels(row)))
    cells = [
        *(_text_or_score(row.get(name)) for name in columns),
        _escape(row["type"]),
        row["scope"],
        _time(row["updated_at"]),
        f'<span style="font-family:monospace;{_FAINT}">{_escape(row["id"])}</span>',
    ]
    return _long_cell(text) + "".join(map(_short_cell, cells))


def _labels(memory: Fields) -> Iterator[str]:
    """The fields that are set and have no column of their own."""
    if memory["pinned"]:
        yield "pinned"
    end, metadata = memory["valid_until"], memory["metadata"]
    labels = {
        "subject": memory["subject"],
        "topic": memory["topic"],
        "description": memory["description"],
        "tags": ", ".join(memory["tags"]),
        "source": memory["source"],
        "ended" if end and end <= datetime.now(UTC) else "valid until": _time(end),
        "superseded by": memory["superseded_by"],
        "due": _time(memory["due_at"]),
        "expires": _time(memory["expires_at"]),
        "confirmations": memory["confirmations"],
        "metadata": metadata and json.dumps(metadata, ensure_ascii=False, default=str),
    }
    yield from (f"{name}: {label}" for name, label in labels.items() if label)


def _text_or_score(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return _escape(value or "")
    return f'{value:.3f}<div style="{_BAR};width:{4 * value:.2f}em"></div>'


def _time(time: datetime | None) -> str:
    return time.isoformat(" ", "minutes").removesuffix("+00:00") if time else ""


def _grid(headings: Sequence[str], rows: Sequence[str]) -> str:
    head = "".join(f'<th style="{_SHORT_CELL}">{heading}</th>' for heading in headings)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return (
        '<div style="overflow-x:auto"><table style="table-layout:auto;margin:0">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _left_out(total: int, things: str) -> str:
    return note(f"The first {MAX_ROWS} of {total:,} {things}") if total > MAX_ROWS else ""


def _short_cell(markup: str) -> str:
    return f'<td style="{_SHORT_CELL}">{markup}</td>'


def _long_cell(markup: str) -> str:
    return f'<td style="{_LONG_CELL}">{markup}</td>'


def _folded(text: str) -> str:
    """Text, with whatever is past the first lines behind a click."""
    shown = "\n".join(text[:_SHOWN_CHARS].split("\n")[:_SHOWN_LINES])
    if shown == text:
        return f'<div dir="auto">{_escape(text)}</div>'
    summary = f"<summary>{_escape(shown)}…</summary>"
    return f'<details dir="auto">{summary}{_escape(text[len(shown) :])}</details>'


def _escape(text: str) -> str:
    visible = printable(text.replace("\r\n", "\n"))
    # All on one line: in a Markdown export, a blank line would end the HTML and start Markdown.
    return html.escape(visible).replace("\n", "<br>")


def _svg_text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}" fill="{_GREY}" text-anchor="middle">{text}</text>'


def _image(shapes: Sequence[str], description: str) -> str:
    """SVG shapes as an `<img>`, because front ends strip a bare `<svg>` from HTML."""
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="12">{"".join(shapes)}</svg>'
    )
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{description}" src="{source}">'
