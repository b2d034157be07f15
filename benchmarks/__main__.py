"""Measure the chosen rows and print them as a Markdown table."""

import argparse
import sys

from benchmarks.measure import in_fresh_process
from benchmarks.registry import benchmarks, rows_of

HEADER = ["Work", "Ours", "Peer", "Ratio", "Target", "Met"]


def figure(value, unit):
    if unit != "s":
        return f"{value:,.1f} {unit}"
    if value >= 1:
        return f"{value:,.2f} s"
    return f"{value * 1e3:,.1f} ms" if value >= 1e-3 else f"{value * 1e6:,.2f} us"


def cells(row):
    peer = f"{row.peer_name}, {figure(row.peer, row.unit)}"
    ratio = row.target.ratio(row.ours, row.peer)
    return [row.work, figure(row.ours, row.unit), peer, ratio, str(row.target), "yes" if row.is_met else "NO"]


def table(rows):
    lines = [HEADER, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main():
    known = benchmarks()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Exits 1 when a target is missed.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies graph sizes; the targets are set for 1")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in known]:
        parser.error(f"no row is named {', '.join(unknown)}; choose from {', '.join(known)}")
    if not arguments.scale > 0:
        parser.error("--scale must be above 0")

    rows = []
    for name in arguments.rows or known:
        print(f"Measuring {name}", file=sys.stderr)
        measured = in_fresh_process(rows_of, name, arguments.scale)  # or one's garbage would slow the next
        for row in measured:
            print(f"  {' | '.join(cells(row))}", file=sys.stderr)
        rows += measured
    print(table(rows))
    return 0 if all(row.is_met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
