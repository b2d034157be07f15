"""Element-wise arithmetic on several tensors, and the ops that work out how shapes broadcast."""

from __future__ import annotations

import math
import operator
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops import _polygamma
from graphdef.ops._slopes import (
    conjugate,
    refuse_complex,
    to_operands,
    where_else_zero,
)
from graphdef.ops._terms import Term, log1p, terms
from graphdef.rules import (
    Fact,
    GradientContext,
    OnnxContext,
    ShapeContext,
    Value,
    gradient,
    kernel,
    no_gradient,
    onnx,
    shape,
)
from graphdef.rules.dims import broadcast, require, same_shape
from graphdef.rules.facts import UnknownInt
from graphdef.rules.lowering import supported
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("Add", "AddV2", "Sub", "Mul", "MulNoNan", "Pow", "SquaredDifference")
@shape("Div", "RealDiv", "DivNoNan", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod")
@shape("Xlogy", "Xlog1py", "Xdivy", "Atan2", "NextAfter", "Complex", "Polygamma")
def binary_shape(x: Fact, y: Fact) -> Shape:
    return broadcast(x.shape, y.shape)


@kernel("Add", "AddV2", carries=("x", "y"))
def add(x: Array, y: Array) -> Array:
    return x + y


@gradient("Add", "AddV2")
def add_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, ctx.grad, ctx.grad)


@kernel("Sub", carries=("x", "y"))
def subtract(x: Array, y: Array) -> Array:
    return x - y


@gradient("Sub")
def subtract_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, ctx.grad, -ctx.grad)


@kernel("Mul", carries=("x", "y"))
def multiply(x: Array, y: Array) -> Array:
    return x * y


_OPERATORS = {"Add": "Add", "AddV2": "Add", "Sub": "Sub", "Mul": "Mul", "Div": "Div", "RealDiv": "Div"}


@onnx(*_OPERATORS)
def operator_onnx(x: Value, y: Value, *, ctx: OnnxContext) -> Value:
    supported(x.dtype is not dtypes.string, "strings cannot be joined")
    return ctx.elementwise(_OPERATORS[ctx.node.op], x, y)


@gradient("Mul")
def multiply_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, ctx.grad * conjugate(ctx, y), ctx.grad * conjugate(ctx, x))


@kernel("MulNoNan", widens=True)
def multiply_no_nan(x: Array, y: Array) -> Array:
    return np.where(y == 0, 0, x * y)


@onnx("MulNoNan")
def multiply_no_nan_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    return y.equals(0).choose(0, x * y).value


@gradient("MulNoNan")
def multiply_no_nan_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    refuse_complex(ctx)
    return to_operands(ctx, ctx.add("MulNoNan", ctx.grad, y), ctx.add("MulNoNan", x, ctx.grad))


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


@onnx("DivNoNan")
def divide_no_nan_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    return y.equals(0).choose(0, x / y).value


@gradient("Div", "RealDiv", "DivNoNan")
def divide_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    op, divisor = ctx.node.op, conjugate(ctx, y)
    slope = ctx.add(op, -conjugate(ctx, ctx.output), divisor)
    return to_operands(ctx, ctx.add(op, ctx.grad, divisor), ctx.grad * slope)


@kernel("FloorDiv")
def floor_divide(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    # For floats `//` would not round the quotient first: 1 // 0.1 is 9.
    return x // y if _is_integer(x) else np.floor(x / y)


@onnx("FloorDiv")
def floor_divide_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    quotient, dtype = x / y, x.value.dtype
    if dtype.is_floating:
        return quotient.apply("Floor").value
    was_rounded_up = ~(quotient * y).equals(x) & ((x < 0) ^ (y < 0))
    return (quotient - was_rounded_up.cast(dtype)).value


@kernel("TruncateDiv")
def truncate_divide(x: Array, y: Array) -> Array:
    return (x - truncate_mod(x, y)) // y if _is_integer(x) else np.trunc(x / y)


@onnx("TruncateDiv")
def truncate_divide_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    quotient = x / y
    if x.value.dtype.is_integer:
        return quotient.value
    return (quotient < 0).choose(quotient.apply("Ceil"), quotient.apply("Floor")).value


no_gradient("FloorDiv", "TruncateDiv")


@kernel("FloorMod", widens=True)
def floor_mod(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.mod(x, y)


@onnx("FloorMod")
def floor_mod_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    if x.value.dtype.is_integer:
        return x.apply("Mod", y).value
    rest = x.apply("Mod", y, fmod=1)
    return (~rest.equals(0) & ((rest < 0) ^ (y < 0))).choose(rest + y, rest).value


@kernel("Mod", "TruncateMod", widens=True)
def truncate_mod(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return np.fmod(x, y)


@onnx("Mod", "TruncateMod")
def truncate_mod_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    """ONNX Runtime's `fmod` would round large integers."""
    x, y = terms(ctx, *inputs)
    return (x - x / y * y if x.value.dtype.is_integer else x.apply("Mod", y, fmod=1)).value


@gradient("FloorMod", "Mod", "TruncateMod")
def mod_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    quotient = ctx.add("FloorDiv" if ctx.node.op == "FloorMod" else "TruncateDiv", x, y)
    return to_operands(ctx, ctx.grad, ctx.grad * -quotient)


@kernel("Pow", widens=True)
def power(x: Array, y: Array) -> Array:
    require(not _is_integer(y) or x.size == 0 or (y >= 0).all(), "integers cannot be raised to negative powers")
    return np.power(x, y)


@onnx("Pow")
def power_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    """Integers are raised by repeated squaring, since ONNX Runtime would round large ones."""
    x, y = terms(ctx, *inputs)
    if x.value.dtype.is_floating:
        return x.apply("Pow", y).value
    known = y.value.array
    bits = 8 * y.value.dtype.size - 1 if known is None else int(known.max(initial=1)).bit_length()
    supported(known is None or (known >= 0).all(), "integers cannot be raised to negative powers")
    result = x.like(1)
    for _ in range(bits):
        result = y.apply("Mod", 2).equals(1).choose(result * x, result)
        x, y = x * x, y / 2
    return result.value


@gradient("Pow")
def power_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    """The exponent gets none where the base has no logarithm."""
    refuse_complex(ctx)
    logarithm = ctx.add("Log", ctx.add("SelectV2", x > 0, x, ctx.constant(1, x.dtype)))
    return to_operands(ctx, ctx.grad * y * x ** (y - 1), ctx.grad * ctx.output * logarithm)


class _AtLeast(Fact):
    """An integer scalar with a lower bound. `bincount` states its size as `min(n, max(n, x))`."""

    __slots__ = ("bound",)

    def __init__(self, bound: int) -> None:
        super().__init__(Shape(()))
        self.bound = bound

    def alike(self) -> Shape:
        return self.shape


@shape("Maximum", "Minimum")
def extreme_shape(x: Fact, y: Fact, *, ctx: ShapeContext) -> Fact | Shape:
    known, other = (x, y) if x.has_value else (y, x)
    if x.rank == y.rank == 0 and x.dtype.is_integer and not other.has_value and (limit := known.scalar()) is not None:
        if ctx.node.op == "Maximum":
            return _AtLeast(limit)
        if isinstance(other, _AtLeast) and other.bound >= limit:
            return Fact.of_ints(limit, x.dtype)
    return broadcast(x.shape, y.shape)


@kernel("Maximum", widens=True)
def maximum(x: Array, y: Array) -> Array:
    return np.maximum(x, y)


@kernel("Minimum", widens=True)
def minimum(x: Array, y: Array) -> Array:
    return np.minimum(x, y)


def _extreme(op: str, x: Term, y: Term) -> Term:
    if x.value.dtype.is_floating or x.value.dtype is dtypes.int32:
        return x.apply(op, y)
    # ONNX Runtime's Max and Min lack some integer types, and misorder some large int64 values.
    return (x > y if op == "Max" else x < y).choose(x, y)


@onnx("Maximum", "Minimum")
def extreme_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    return _extreme("Max" if ctx.node.op == "Maximum" else "Min", x, y).value


@gradient("Maximum", "Minimum")
def extreme_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    """A tie goes to `x`."""
    return to_operands(ctx, *where_else_zero(ctx, x >= y if ctx.node.op == "Maximum" else x <= y, ctx.grad))


@kernel("SquaredDifference", widens=True)
def squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (difference.conj() if x.dtype.kind == "c" else difference)


@onnx("SquaredDifference")
def squared_difference_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    difference = x - y
    return (difference * difference).value


@gradient("SquaredDifference")
def squared_difference_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    refuse_complex(ctx)
    grad = ctx.grad * 2 * (x - y)
    return to_operands(ctx, grad, -grad)


@kernel("Xlogy", widens=True)
def x_log_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log(y))


@kernel("Xlog1py", widens=True)
def x_log1p_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log1p(y))


@kernel("Xdivy", widens=True)
def x_over_y(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x / y)


@onnx("Xlogy", "Xlog1py", "Xdivy")
def x_times_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    op = ctx.node.op
    result = x / y if op == "Xdivy" else x * (y.apply("Log") if op == "Xlogy" else log1p(y))
    return x.equals(0).choose(0, result).value


@gradient("Xlogy", "Xlog1py", "Xdivy")
def x_times_gradient(x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    refuse_complex(ctx)
    op, is_live = ctx.node.op, ctx.add("Cast", ctx.add("NotEqual", x, 0), DstT=x.dtype)
    slope = ctx.add("Xdivy", -x, y * y) if op == "Xdivy" else ctx.add("Xdivy", x, y + 1 if op == "Xlog1py" else y)
    return to_operands(ctx, ctx.grad * ctx.add(op, is_live, y), ctx.grad * slope)


@kernel("Atan2", widens=True)
def atan2(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


def _has_minus_sign(x: Term) -> Term:
    """True of -0.0 too."""
    return x + 1 / x < 0


@onnx("Atan2")
def atan2_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    y, x = terms(ctx, *inputs)
    height, width = abs(y), abs(x)
    slope = height.equals(width).choose((height > 0).cast(x.value.dtype), height / width)  # both may be 0, or infinite
    acute = slope.apply("Atan")
    angle = _has_minus_sign(x).choose(math.pi - acute, acute)
    return _has_minus_sign(y).choose(-angle, angle).value


@gradient("Atan2")
def atan2_gradient(y: Output, x: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    scaled = ctx.grad / (x * x + y * y)
    return to_operands(ctx, scaled * x, scaled * -y)


@kernel("Polygamma")
def polygamma(order: Array, x: Array) -> Array:
    return _polygamma.polygamma(order.astype(np.float64), x.astype(np.float64))


@gradient("Polygamma")
def polygamma_gradient(order: Output, x: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, ctx.grad * ctx.add("Polygamma", order + 1, x))


@kernel("NextAfter")
def next_after(x: Array, towards: Array) -> Array:
    return np.nextafter(x, towards)


@gradient("NextAfter")
def next_after_gradient(x: Output, towards: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, ctx.grad, ctx.zeros_like(ctx.grad))


@kernel("Complex")
def complex_of(real: Array, imag: Array) -> Array:
    """Assigned part by part, since `1j * inf` has a NaN in it."""
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


@gradient("Complex")
def complex_gradient(real: Output, imag: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, *(ctx.add(part, ctx.grad, Tout=real.dtype) for part in ("Real", "Imag")))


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


@onnx("AddN", "AccumulateNV2", ignores=("shape",))
def add_n_onnx(xs: list[Value], *, ctx: OnnxContext) -> Value:
    first, *rest = terms(ctx, *xs)
    return sum(rest, first).value


@gradient("AddN", "AccumulateNV2")
def add_n_gradient(xs: list[Output], *, ctx: GradientContext) -> list[Output]:
    return [ctx.grad] * len(xs)


@shape("ClipByValue")
def clip_shape(x: Fact, low: Fact, high: Fact) -> Fact | Shape:
    return x.alike()


@kernel("ClipByValue", widens=True)
def clip(x: Array, low: Array, high: Array) -> Array:
    require({low.shape, high.shape} <= {(), x.shape}, "each bound must be a scalar, or have the shape of the tensor")
    return np.maximum(np.minimum(x, high), low)


@onnx("ClipByValue")
def clip_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    """Not Clip, which gives the upper bound where the bounds cross."""
    x, low, high = terms(ctx, *inputs)
    return _extreme("Max", _extreme("Min", x, high), low).value


@gradient("ClipByValue")
def clip_gradient(x: Output, low: Output, high: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    """A value on a bound keeps its gradient. Where the bounds cross, the result is `low`."""
    refuse_complex(ctx)
    of_low, rest = where_else_zero(ctx, ctx.add("Minimum", x, high) < low, ctx.grad)
    of_high, of_x = where_else_zero(ctx, x > high, rest)
    return of_x, *to_operands(ctx, of_low, of_high)[1:]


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


def _padded_with_ones(ctx: OnnxContext, *shapes: Value) -> list[Value]:
    """Both shapes at the length of the longer."""
    lengths = [ctx.op("Shape", sizes) for sizes in shapes]
    rank = ctx.op("Max", *lengths)
    ones = [ctx.op("Expand", [1], ctx.op("Sub", rank, length)) for length in lengths]
    return [ctx.op("Concat", front, ctx.cast(sizes, dtypes.int64), axis=0) for front, sizes in zip(ones, shapes)]


@onnx("BroadcastArgs")
def broadcast_args_onnx(first: Value, second: Value, *, ctx: OnnxContext) -> Value:
    first, second = _padded_with_ones(ctx, first, second)
    return ctx.op("Where", ctx.op("Equal", first, 1), second, first)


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


@onnx("BroadcastGradientArgs")
def broadcast_gradient_args_onnx(first: Value, second: Value, *, ctx: OnnxContext) -> list[Value]:
    padded = _padded_with_ones(ctx, first, second)
    sides = [ctx.op("Concat", sizes, ctx.op("Shape", x), axis=0) for sizes, x in zip(padded, (first, second))]
    differ = ctx.op("Greater", ctx.op("ReduceMax", ctx.op("Abs", ctx.op("Sub", *sides))), 0)
    summed = [ctx.op("And", ctx.op("Equal", sizes, 1), differ) for sizes in padded]
    return [ctx.op("Squeeze", ctx.op("NonZero", mask), [0]) for mask in summed]
