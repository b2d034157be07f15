"""Which input or output of one model is which of another."""

from __future__ import annotations

from collections.abc import Mapping

from graphdef.comparison.tracing import Port
from graphdef.ir.data_format import channels_last
from graphdef.shapes import Shape


def pair_keys(a: Mapping[str, Port], b: Mapping[str, Port]) -> dict[str, str]:
    """By key, and then by position where only one reading fits the types and shapes."""
    plain = {key.removesuffix(":0"): key for key in b}
    pairs = {key: key if key in b else plain[bare] for key in a if (bare := key.removesuffix(":0")) in plain}
    ours, theirs = [key for key in a if key not in pairs], [key for key in b if key not in pairs.values()]
    if len(ours) == len(theirs) == 1:
        return pairs | {ours[0]: theirs[0]}
    fitting = {key: [other for other in theirs if _fits(a[key], b[other])] for key in ours}
    claimed = [other for others in fitting.values() for other in others]
    return pairs | {
        key: others[0] for key, others in fitting.items() if len(others) == claimed.count(next(iter(others), "")) == 1
    }


def _fits(a: Port, b: Port) -> bool:
    return a.dtype is b.dtype and (a.shape.is_compatible_with(b.shape) or wants_channels_first(a, b))


def wants_channels_first(a: Port, b: Port) -> bool:
    if (b.shape.rank or 0) < 3 or a.shape.is_compatible_with(b.shape):
        return False
    return a.shape.is_compatible_with(Shape([b.shape[axis] for axis in channels_last(len(b.shape))]))
