"""The results of a run, and where its time went."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.errors import printable
from graphdef.ir.node import Node
from graphdef.reports.text import table
from graphdef.schema.attributes import describe
from graphdef.shapes import Shape

_FIRST_VALUES = 8
_SLOWEST = 15


def summarise(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _summary(value) for key, value in values.items()}


def _summary(value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {"dtype": "handle", "shape": [], "first": []}
    dtype = dtypes.as_dtype(value.dtype)
    summary = {"dtype": dtype.name, "shape": list(value.shape)}
    summary["first"] = [_plain(item) for item in value.flat[:_FIRST_VALUES].tolist()]
    if value.size > _FIRST_VALUES and (dtype.is_floating or dtype.is_integer):
        wide = value.astype(np.float64) if dtype.is_floating else value
        with np.errstate(all="ignore"):
            summary |= {name: _plain(getattr(wide, name)().item()) for name in ("min", "max", "mean")}
    return summary


def _plain(item: Any) -> Any:
    """JSON has no bytes, complex numbers, infinity or NaN."""
    if isinstance(item, bytes):
        return item[:200].decode("utf-8", "backslashreplace")
    return str(item) if isinstance(item, complex) or (isinstance(item, float) and not np.isfinite(item)) else item


def format_results(summaries: Mapping[str, Any]) -> str:
    lines = []
    for key, summary in summaries.items():
        shape = Shape(summary["shape"])
        show = describe if summary["dtype"] == "string" else lambda item: describe(item).strip("'")
        first = ", ".join(map(show, summary["first"])) + (", ..." if (shape.num_elements or 0) > _FIRST_VALUES else "")
        lines.append(f"{key}: {summary['dtype']}{shape} = {first}")
        if "min" in summary:
            lines.append("  " + ", ".join(f"{name} {show(summary[name])}" for name in ("min", "max", "mean")))
    return "\n".join(map(printable, lines))


def profile(seconds: Mapping[Node, float]) -> dict[str, Any]:
    by_op: dict[str, float] = {}
    for node, spent in seconds.items():
        by_op[node.op] = by_op.get(node.op, 0.0) + spent
    nodes = [
        {
            "node": node.name,
            "function": node.graph.function and node.graph.function.name,
            "op": node.op,
            "seconds": spent,
        }
        for node, spent in sorted(seconds.items(), key=lambda item: -item[1])
    ]
    return {
        "seconds": sum(seconds.values()),
        "ops": dict(sorted(by_op.items(), key=lambda item: -item[1])),
        "nodes": nodes,
    }


def format_profile(report: Mapping[str, Any]) -> str:
    def row(spent: float, *labels: str) -> list[str]:
        return [f"{spent * 1000:.2f} ms", f"{spent / (report['seconds'] or 1):.0%}", *labels]

    ops = table((row(spent, op) for op, spent in list(report["ops"].items())[:_SLOWEST]), right=(0, 1))
    nodes = table((row(n["seconds"], n["op"], n["node"]) for n in report["nodes"][:_SLOWEST]), right=(0, 1))
    return "\n".join([f"time: {report['seconds'] * 1000:.2f} ms", "slowest ops:", *ops, "slowest nodes:", *nodes])
