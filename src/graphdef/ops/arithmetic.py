"""Element-wise arithmetic on several tensors, and the ops that work out how shapes broadcast."""

from __future__ import annotations

import operator
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import broadcast, require, same_shape
from graphdef.rules.facts import UnknownInt
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("Add", "AddV2", "Sub", "Mul", "MulNoNan", "Pow", "Maximum", "Minimum", "SquaredDifference")
@shape("Div", "RealDiv", "DivNoNan", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod")
@shape("Xlogy", "Xlog1py", "Xdivy", "Atan2", "NextAfter", "Complex")
def binary_shape(x: Fact, y: Fact) -> Shape:
    return broadcast(x.shape, y.shape)


@kernel("Add", "AddV2", carries=("x", "y"))
def add(x: Array, y: Array) -> Array:
    return x + y


@kernel("Sub", carries=("x", "y"))
def subtract(x: Array, y: Array) -> Array:
    return x - y


@kernel("Mul", carries=("x", "y"))
def multiply(x: Array, y: Array) -> Array:
    return x * y


@kernel("MulNoNan", widens=True)
def multiply_no_nan(x: Array, y: Array) -> Array:
    return np.where(y == 0, 0, x * y)


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _check_divisor(x: Array, y: Array) -> None:
    require(not _is_integer(y) or x.size == 0 or y.all(), "integer division by zero")


@kernel("Div", "RealDiv")
def divide(x: Array, y: Array) -> Array:
    return truncate_divide(x, y) if _is_integer(x) else x / y


@kernel("DivNoNan", widens=True)
def divide_no_nan(x: Array, y: Array) -> Array:
    return np.where(y == 0, 0, x / y)


@kernel("FloorDiv")
def floor_divide(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    # For floats `//` would not round the quotient first: 1 // 0.1 is 9.
    return x // y if _is_integer(x) else np.floor(x / y)


@kernel("TruncateDiv")
def truncate_divide(x: Array, y: Array) -> Array:
    return (x - truncate_mod(x, y)) // y if _is_integer(x) else np.trunc(x / y)


@kernel("FloorMod", widens=True)
def floor_mod(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.mod(x, y)


@kernel("Mod", "TruncateMod", widens=True)
def truncate_mod(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.fmod(x, y)


@kernel("Pow", widens=True)
def power(x: Array, y: Array) -> Array:
    require(not _is_integer(y) or x.size == 0 or (y >= 0).all(), "integers cannot be raised to negative powers")
    return np.power(x, y)


@kernel("Maximum", widens=True)
def maximum(x: Array, y: Array) -> Array:
    return np.maximum(x, y)


@kernel("Minimum", widens=True)
def minimum(x: Array, y: Array) -> Array:
    return np.minimum(x, y)


@kernel("SquaredDifference", widens=True)
def squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (difference.conj() if x.dtype.kind == "c" else difference)


@kernel("Xlogy", widens=True)
def x_log_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log(y))


@kernel("Xlog1py", widens=True)
def x_log1p_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log1p(y))


@kernel("Xdivy", widens=True)
def x_over_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x / y)


@kernel("Atan2", widens=True)
def atan2(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@kernel("NextAfter")
def next_after(x: Array, towards: Array) -> Array:
    return np.nextafter(x, towards)


@kernel("Complex")
def complex_of(real: Array, imag: Array) -> Array:
    """Assigned part by part, since `1j * inf` has a NaN in it."""
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


@shape("AddN")
def add_n_shape(xs: list[Fact]) -> Fact:
    return Fact(same_shape(x.shape for x in xs), handle=reduce(Fact.join, xs).handle)


@kernel("AddN")
def add_n(xs: list[Any]) -> Any:
    require(len({x.shape for x in xs}) == 1, "all inputs must have the same shape")
    return reduce(operator.add, xs)


@shape("AccumulateNV2")
def accumulate_shape(xs: list[Fact], *, shape: Shape) -> Shape:
    return same_shape([shape, *(x.shape for x in xs)])


@kernel("AccumulateNV2")
def accumulate(xs: list[Array], *, shape: Shape) -> Any:
    require(shape.is_compatible_with(xs[0].shape), f"the inputs must have the shape {shape}")
    return add_n(xs)


@shape("ClipByValue")
def clip_shape(x: Fact, low: Fact, high: Fact) -> Fact | Shape:
    return x.alike()


@kernel("ClipByValue", widens=True)
def clip(x: Array, low: Array, high: Array) -> Array:
    require({low.shape, high.shape} <= {(), x.shape}, "each bound must be a scalar, or have the shape of the tensor")
    return np.maximum(np.minimum(x, high), low)


@shape("BroadcastArgs")
def broadcast_args_shape(first: Fact, second: Fact) -> Fact | Shape:
    lengths = [first.with_rank(1)[0], second.with_rank(1)[0]]
    ours, theirs = first.elements(), second.elements()
    if ours is None or theirs is None or (first.has_value and second.has_value):
        return Shape([None if None in lengths else max(length or 0 for length in lengths)])
    pairs = zip_longest(ours[::-1], theirs[::-1], fillvalue=1)
    return Fact.of_ints([_broadcast_size(a, b) for a, b in pairs][::-1], first.dtype)


def _broadcast_size(a: int | UnknownInt, b: int | UnknownInt) -> int | UnknownInt:
    if a == 1 or b == 1:
        return b if a == 1 else a
    return next((size for size in (a, b) if not isinstance(size, UnknownInt)), UnknownInt())


@kernel("BroadcastArgs")
def broadcast_args(first: Array, second: Array) -> Any:
    require(first.ndim == second.ndim == 1, "both shapes must be vectors")
    require((first >= 0).all() and (second >= 0).all(), "a size cannot be negative")
    return broadcast(Shape(first.tolist()), Shape(second.tolist())).as_list()


@shape("BroadcastGradientArgs")
def broadcast_gradient_args_shape(first: Fact, second: Fact) -> tuple[Fact | Shape, ...]:
    first.with_rank(1)
    second.with_rank(1)
    if first.value is None or second.value is None:
        return Shape([None]), Shape([None])
    try:
        return tuple(Fact.of_ints(axes, first.dtype) for axes in broadcast_gradient_args(first.value, second.value))
    except ValueError:  # it fails only if it is run
        return Shape([None]), Shape([None])


@kernel("BroadcastGradientArgs")
def broadcast_gradient_args(first: Array, second: Array) -> tuple[list[int], ...]:
    """For each shape, the axes over which a gradient is summed to get back to it."""
    rank = len(broadcast_args(first, second))
    if np.array_equal(first, second):
        return [], []
    padded = ([1] * (rank - sizes.size) + sizes.tolist() for sizes in (first, second))
    return tuple([axis for axis, size in enumerate(sizes) if size == 1] for sizes in padded)
