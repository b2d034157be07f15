"""Plain text for reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphdef.errors import printable

_WIDTH = 100


def table(rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Indented lines with aligned columns. The columns in `right` are aligned to the right."""
    cells, right = [[printable(cell) for cell in row] for row in rows], set(right)
    widths = [min(max(map(len, column)), _WIDTH) for column in zip(*cells)]
    return [
        "  " + "  ".join(c.rjust(w) if i in right else c.ljust(w) for i, (c, w) in enumerate(zip(row, widths))).rstrip()
        for row in cells
    ]


def wrapped(label: str, items: Sequence[str]) -> list[str]:
    lines = [label]
    for index, item in enumerate(items):
        if len(lines[-1]) + len(item) > _WIDTH and index:
            lines.append(" ")
        lines[-1] += f" {item}{',' if index + 1 < len(items) else ''}"
    return lines


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
