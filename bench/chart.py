# SPDX-License-Identifier: MIT
"""Pairs of bars as SVG. Each pair has its own scale, since the rows differ a thousandfold."""

from dataclasses import dataclass
from html import escape

WIDTH, LEFT, LONGEST, BAR, PITCH, TOP = 760, 280, 380, 13, 38, 40
OURS, THEIRS = "#1a7f5a", "#9aa4ad"


@dataclass
class Pair:
    title: str
    unit: str
    ours: float
    theirs: float


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    return (f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>'
            + text(x + length + 6, y + BAR - 2, label))


def draw(pairs: list[Pair], ours: str, theirs: str) -> str:
    height = TOP + PITCH * len(pairs)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
             f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#1f2328">',
             f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
             text(LEFT - 10, 21, "shorter is better", "end"),
             bar(LEFT, 10, BAR, OURS, ours), bar(LEFT + 100, 10, BAR, THEIRS, theirs)]
    for i, pair in enumerate(pairs):
        y = TOP + i * PITCH
        parts.append(text(LEFT - 10, y + BAR + 4, pair.title, "end"))
        for row, (value, colour) in enumerate([(pair.ours, OURS), (pair.theirs, THEIRS)]):
            length = LONGEST * max(value, 0) / max(pair.ours, pair.theirs)
            label = f"{value:,.{0 if value >= 100 else 1}f} {pair.unit}"
            parts.append(bar(LEFT, y + row * (BAR + 1), length, colour, label))
    return "\n".join(parts + ["</svg>", ""])
