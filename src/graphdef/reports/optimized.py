"""What `optimize` did."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from graphdef.comparison.verification import Verdict
from graphdef.errors import counted, printable
from graphdef.reports.text import size_text, table
from graphdef.transforms.optimize_report import OptimizeReport


def describe_verdict(verdict: Verdict) -> dict[str, Any]:
    return {
        "verified": verdict.is_verified,
        "verification": {"runs": verdict.runs, "largest_error": verdict.largest_error, "reason": verdict.reason},
    }


def describe_optimized(report: OptimizeReport) -> dict[str, Any]:
    described = {key: value for key, value in asdict(report).items() if key != "verdict"}
    return described | describe_verdict(report.verdict)


def format_verdict(verdict: Verdict) -> str:
    if not verdict.is_verified:
        return printable(f"NOT CHECKED: the result is unverified, because {verdict.reason}")
    note = f" ({verdict.reason})" if verdict.reason else ""
    return printable(f"verified on {counted(verdict.runs, 'run')}: largest error {verdict.largest_error:.2g}{note}")


def format_optimized(report: OptimizeReport) -> str:
    def signed(size: int) -> str:
        return f"{'-' if size < 0 else '+'}{size_text(abs(size))}"

    rows = [["", "nodes", "bytes"], ["before", f"{report.before.nodes:,}", size_text(report.before.bytes)]]
    rows += [[name, f"{c.nodes:+,}", signed(c.bytes)] for name, c in report.passes.items() if c.nodes or c.bytes]
    rows.append(["after", f"{report.after.nodes:,}", size_text(report.after.bytes)])
    lines = [*table(rows, right=(1, 2)), format_verdict(report.verdict)]
    if any(name.startswith("weights-") for name in report.passes):
        error = "was not measured" if report.compression_error is None else f"is {report.compression_error:.2g}"
        lines.append(f"with the weights in fewer bits, the largest error {error}")
    return "\n".join(lines)
