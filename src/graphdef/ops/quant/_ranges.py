"""Integers that stand for floats in a range.

TensorFlow converts single values in float64 and whole tensors in float32. The two round differently, so both are here.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdef.ops.math.rounding import round_half_away
from graphdef.rules import Fact
from graphdef.rules.dims import require, same
from graphdef.shapes import SCALAR, Shape
from graphdef.tensors import Array

Ranged = tuple[Array, Any, Any]
"""Codes, with the floats that the lowest and the highest code stand for."""
RangedShape = tuple[Shape, Shape, Shape]


def ranged_shape(codes: Shape, *bounds: Fact) -> RangedShape:
    for bound in bounds:
        bound.with_rank(0)
    return codes, SCALAR, SCALAR


def bounds_shape(x: Fact, low: Fact, high: Fact, axis: int) -> Shape:
    """The shape of the bounds: there is one pair for each slice along `axis`, or one in all if that is -1."""
    require(axis >= -1, "the axis must be -1 or more")
    if axis == -1:
        return low.with_rank(0).merge(high.shape)
    return Shape([same(x.with_rank_at_least(axis + 1)[axis], low.with_rank(1)[0], high.with_rank(1)[0])])


def along(x: Array, bound: Array, axis: int) -> Array:
    """A bound, ready to be broadcast against `x`."""
    require(-1 <= axis < x.ndim, f"the axis {axis} is out of range for rank {x.ndim}")
    count = 1 if axis == -1 else x.shape[axis]
    require(bound.size == count, f"the minimum and the maximum must have {count} elements each")
    return bound.reshape(() if axis == -1 else (count, *[1] * (x.ndim - axis - 1)))


def saturated(x: Array, dtype: np.dtype[Any]) -> Array:
    limits = np.iinfo(dtype)
    highest = min(limits.max, 2**31 - 128) if x.dtype == np.float32 else limits.max  # the last float32 in int32
    return np.clip(x, limits.min, highest).astype(dtype)


@dataclass
class Range:
    """Evenly spaced floats, shifted a little so that 0 falls on a code."""

    dtype: np.dtype[Any]
    low: Any
    high: Any

    def __post_init__(self) -> None:
        require(np.size(self.low) == np.size(self.high) == 1, "a minimum or a maximum must be one number")
        self.low, self.high = np.float32(self.low.item()), np.float32(self.high.item())
        self.lowest, self.steps = np.iinfo(self.dtype).min, 2 ** (8 * self.dtype.itemsize) - 1
        self.width = np.float64(self.high - self.low)

    @property
    def step(self) -> np.float32:
        return np.float32(self.width / self.steps)

    @property
    def zero(self) -> int:
        """The code for 0, which the type may not be able to hold."""
        return self.code_of(0)

    def _start(self) -> Any:
        return round_half_away(self.low / self.step) * self.step if self.width else self.low

    def code_of(self, value: Any) -> int:
        require(np.isfinite(self.width), "the minimum and the maximum must be finite")
        scale = self.steps / self.width if self.width else np.float64(0)
        return int(round_half_away(value * scale) - round_half_away(self.low * scale)) + self.lowest

    def nearest_code(self, value: Any) -> int:
        return min(max(self.code_of(value), self.lowest), self.lowest + self.steps)

    def value_of(self, code: int) -> np.float32:
        return np.float32(self._start() + (code - self.lowest) * (self.width / self.steps))

    def encode(self, x: Array) -> Array:
        scale = np.float32(self.steps / self.width if self.width else 0)
        return saturated(round_half_away(x * scale) - (round_half_away(self.low * scale) - self.lowest), self.dtype)

    def decode(self, codes: Array) -> Array:
        return (self._start() - self.lowest * self.step) + codes.astype(np.float32) * self.step
