#!/usr/bin/env python3
"""Prints docs/speed.svg: a bar for each row of the README's table of training steps."""

import re
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"
LEFT, WIDTH, ROW, TOP = 80, 500, 28, 34
GREY, BLUE = "#7d8590", "#2f81f7"  # both can be read on white and on black


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def chart(ratios: dict[str, float]) -> str:
    scale, bottom = WIDTH / max(ratios.values()), TOP + ROW * len(ratios)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" '
        f'height="{bottom + 24}" font-family="sans-serif" font-size="14" fill="{GREY}">',
        label(LEFT, 18, "Speed of a compiled training step, over the fastest of PyTorch and JAX"),
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, ratio * scale
        lines += [
            label(LEFT - 8, y + 15, name, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="20" fill="{BLUE}"/>',
            label(LEFT + length + 6, y + 15, f"{ratio:.2f}x"),
        ]
    peer = LEFT + scale
    lines += [
        f'<path d="M{peer:.0f} {TOP - 6}V{bottom}" stroke="{GREY}" stroke-width="2"/>',
        label(peer, bottom + 16, "fastest peer", "middle"),
        "</svg>",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    rows = re.findall(r"(?m)^\| `(\w+)` \|.* \| ([\d.]+)x \|$", README.read_text())
    print(chart({name: float(ratio) for name, ratio in rows}))
