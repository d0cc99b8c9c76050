"""An evaluation's plot, as SVG, so that it needs no plotting library."""

import base64
import math
from collections.abc import Sequence
from typing import Any

_WIDTH, _HEIGHT = 520, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 470, 24, 232
# Both can be read on a light and on a dark page.
_GREY, _BLUE = "#808080", "#428ceb"
_TICKS = 4


def recall_against_noise(thresholds: Sequence[Any]) -> str:
    """An image with a point for each threshold. Front ends strip a bare `<svg>` from HTML."""
    most = max(1, math.ceil(max(one.noise for one in thresholds)))

    def place(noise: float, recall: float) -> tuple[int, int]:
        x = _LEFT + (_RIGHT - _LEFT) * noise / most
        return round(x), round(_BOTTOM - (_BOTTOM - _TOP) * recall)

    parts = [
        _text(260, _HEIGHT - 8, "noise, in lines a turn (the labels are min_confidence)"),
        _text(24, 12, "recall"),
    ]
    for share in (tick / _TICKS for tick in range(_TICKS + 1)):
        x, y = place(share * most, share)
        parts += [
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{_GREY}" opacity="0.25"/>',
            _text(_LEFT - 26, y + 4, f"{share:.0%}"),
            _text(x, _BOTTOM + 18, f"{share * most:g}"),
        ]
    # Of thresholds that give the same point, the lowest names it.
    points = {place(one.noise, one.recall): one.min_confidence for one in reversed(thresholds)}
    line = " ".join(f"{x},{y}" for x, y in points)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    for (x, y), least in points.items():
        parts.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{_BLUE}"/>')
        parts.append(_text(x + 18, y + 15, "none" if least is None else f"{least:g}"))
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="12">{"".join(parts)}</svg>'
    )
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="Recall against noise, for each min_confidence" src="{source}">'


def _text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}" fill="{_GREY}" text-anchor="middle">{text}</text>'
