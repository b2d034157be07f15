"""Ops that round floats to the values which quantised integers could stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops.math.rounding import add_round_half_away, round_half_away
from graphdef.ops.quant._ranges import along, bounds_shape
from graphdef.rules import DecompositionContext, Fact, GradientContext, decomposition, gradient, kernel, shape
from graphdef.rules.dims import require
from graphdef.shapes import Shape
from graphdef.tensors import Array


def _nudged_range(low: Any, high: Any, num_bits: int, narrow_range: bool) -> tuple[Array, Array, Array, Array]:
    """The bounds, moved so that 0 falls on a step; the size of a step, and its inverse."""
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    first, last = int(narrow_range), 2**num_bits - 1
    step = (high - low) / (last - first)
    zero = round_half_away(np.clip(first - low / step, first, last))
    return (first - zero) * step, (last - zero) * step, step, (last - first) / (high - low)


def _fake_quant(x: Array, low: Any, high: Any, num_bits: int, narrow_range: bool, divides: bool = False) -> Array:
    """Dividing by the step and multiplying by its inverse round differently, and TensorFlow's ops do either."""
    start, end, step, inverse = _nudged_range(low, high, num_bits, narrow_range)
    shifted = np.clip(x, start, end) - start
    steps = np.floor((shifted / step if divides else shifted * inverse) - np.floor(0.5 - start * inverse) + 0.5)
    return np.where((low == 0) & (high == 0), 0, steps * step)


def _fake_quant_grads(grad: Array, x: Array, low: Any, high: Any, num_bits: int, narrow_range: bool) -> list[Array]:
    require(grad.shape == x.shape, "the gradient must have the shape of the input")
    start, end, _, _ = _nudged_range(low, high, num_bits, narrow_range)
    inside = ((x >= start) & (x <= end)) | ((low == 0) & (high == 0))
    axes = tuple(range(x.ndim - low.ndim))
    return [grad * inside, (grad * (x < start)).sum(axes), (grad * (x > end)).sum(axes)]


def _fixed_bounds(low: float, high: float) -> tuple[np.float32, np.float32]:
    require(low < high, "min must be below max")
    return np.float32(low), np.float32(high)


@shape("FakeQuantWithMinMaxArgs")
def args_shape(x: Fact) -> Fact | Shape:
    return x.alike()


@kernel("FakeQuantWithMinMaxArgs")
def with_args(x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quant(x, *_fixed_bounds(min, max), num_bits, narrow_range)


@shape("FakeQuantWithMinMaxArgsGradient")
def args_grad_shape(grad: Fact, x: Fact) -> Shape:
    return grad.shape.merge(x.shape)


@kernel("FakeQuantWithMinMaxArgsGradient")
def with_args_grad(grad: Array, x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quant_grads(grad, x, *_fixed_bounds(min, max), num_bits, narrow_range)[0]


@shape("FakeQuantWithMinMaxVars")
def vars_shape(x: Fact, low: Fact, high: Fact) -> Fact | Shape:
    bounds_shape(x, low, high, axis=-1)
    return x.alike()


@kernel("FakeQuantWithMinMaxVars", expands=True)
def with_vars(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quant(x, low, high, num_bits, narrow_range, divides=True)


@shape("FakeQuantWithMinMaxVarsGradient")
def vars_grad_shape(grad: Fact, x: Fact, low: Fact, high: Fact) -> tuple[Shape, Shape, Shape]:
    bounds = bounds_shape(x, low, high, axis=-1)
    return grad.shape.merge(x.shape), bounds, bounds


@shape("FakeQuantWithMinMaxVarsPerChannel")
def per_channel_shape(x: Fact, low: Fact, high: Fact) -> Shape:
    return x.with_rank_at_least(1)[:-1] + low.with_rank(1).merge(high.shape).merge([x.shape[-1]])


@kernel("FakeQuantWithMinMaxVarsPerChannel", expands=True)
def per_channel(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quant(x, low, high, num_bits, narrow_range)


@shape("FakeQuantWithMinMaxVarsPerChannelGradient")
def per_channel_grad_shape(grad: Fact, x: Fact, low: Fact, high: Fact) -> tuple[Shape, Shape, Shape]:
    merged = per_channel_shape(grad.refined(x.shape), low, high)
    bounds = low.shape.merge(high.shape).merge([merged[-1]])
    return merged, bounds, bounds


@kernel("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient", expands=True)
def with_vars_grad(grad: Array, x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> list[Array]:
    return _fake_quant_grads(grad, x, low, high, num_bits, narrow_range)


@shape("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip_shape(x: Fact, low: Fact, high: Fact, num_bits: Fact | None = None, *, axis: int) -> Fact | Shape:
    bounds_shape(x, low, high, axis)
    if num_bits:
        num_bits.with_rank(0)
    return x.alike()


@kernel("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip(
    x: Array,
    low: Array,
    high: Array,
    bits_input: Array | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    num_bits: int = 8,
    round_mode: str = "HALF_TO_EVEN",
) -> Array:
    bits = num_bits if bits_input is None else int(bits_input)
    require(0 < bits < 63 - signed_input, "num_bits is out of range")
    require(-1 <= axis < x.ndim, f"the axis {axis} is out of range for rank {x.ndim}")
    if range_given:
        low, high = along(x, low, axis), along(x, high, axis)
        require((low <= high).all(), "the minimum must not be above the maximum")
    if not x.size:
        return x
    if not range_given:
        others = tuple(index for index in range(x.ndim) if index != axis)
        low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
    codes = (narrow_range - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed_input else (0, 2**bits - 1)
    first, last = np.array(codes, np.float64).astype(x.dtype)
    low_scale, high_scale = (np.where(code * at > 0, code / at, np.inf) for code, at in ((first, low), (last, high)))
    by_low = low_scale < high_scale
    scale = np.nan_to_num(np.minimum(low_scale, high_scale)).astype(x.dtype)
    step = np.where(by_low, low / first, high / last)
    if range_given:
        x = np.clip(x, np.where(by_low, low, first * step), np.where(by_low, last * step, high))
    return (np.rint(x * scale) if round_mode == "HALF_TO_EVEN" else np.floor(x * scale + x.dtype.type(0.5))) * step


# Gradient rules, which pass straight through the rounding


@gradient("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_gradient(x: Output, *bounds: Output, ctx: GradientContext) -> tuple[Output, ...]:
    settings = ctx.settings("min", "max", "num_bits", "narrow_range")
    return tuple(ctx.add_all(f"{ctx.node.op}Gradient", ctx.grad, x, *bounds, **settings))


def _add_nudged(
    ctx: DecompositionContext, low: Output, high: Output, num_bits: int, narrow_range: bool
) -> list[Output]:
    """As `_nudged_range`, then the step on which 0 falls, and what a step is worth: nothing if both bounds are 0."""
    lowest, highest = ctx.fact(low).value, ctx.fact(high).value
    if lowest is not None and highest is not None:
        is_unset = (lowest == 0) & (highest == 0)
        nudged = _nudged_range(lowest, highest + is_unset, num_bits, narrow_range)
        arrays = *nudged, np.floor(0.5 - nudged[0] * nudged[3]), nudged[2] * ~is_unset
        return [ctx.constant(array, dtypes.float32) for array in arrays]
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    first, last = float(narrow_range), 2.0**num_bits - 1
    unset = ctx.add("Equal", low, 0) & ctx.add("Equal", high, 0)
    width = ctx.where(unset, 1, high - low)
    step, inverse = width / (last - first), (last - first) / width
    zero = add_round_half_away(ctx, ctx.add("ClipByValue", first - low / step, first, last))
    start, end = (first - zero) * step, (last - zero) * step
    return [start, end, step, inverse, ctx.add("Floor", 0.5 - start * inverse), ctx.where(unset, 0, step)]


@decomposition("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_decomposed(
    x: Output,
    *bounds: Output,
    min: float = 0,
    max: float = 0,
    num_bits: int,
    narrow_range: bool,
    ctx: DecompositionContext,
) -> Output:
    low, high = bounds or map(ctx.constant, _fixed_bounds(min, max))
    start, end, step, inverse, origin, worth = _add_nudged(ctx, low, high, num_bits, narrow_range)
    shifted = ctx.add("Minimum", ctx.add("Maximum", x, start), end) - start
    steps = shifted / step if ctx.node.op == "FakeQuantWithMinMaxVars" else shifted * inverse
    return ctx.add("Floor", steps - origin + 0.5) * worth


@gradient("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def round_trip_gradient(*inputs: Output, ctx: GradientContext) -> Output:
    return ctx.grad


@gradient("QuantizeAndDequantizeV4")
def clipped_round_trip_gradient(
    x: Output, low: Output, high: Output, *, axis: int, ctx: GradientContext
) -> tuple[Output, Output, Output]:
    """As in TensorFlow, the bounds stop the gradient even without `range_given`."""
    start, end = low, high
    if axis != -1:
        ones = ctx.add("OnesLike", ctx.add("Slice", ctx.sizes(x), [axis + 1], [-1]))
        sizes = ctx.add("ConcatV2", [ctx.constant([-1]), ones], 0)
        start, end = ctx.add("Reshape", low, sizes), ctx.add("Reshape", high, sizes)
    inside = ctx.add("LogicalAnd", ctx.add("GreaterEqual", x, start), ctx.add("LessEqual", x, end))
    return ctx.add("SelectV2", inside, ctx.grad, ctx.zeros_like(x)), ctx.zeros_like(low), ctx.zeros_like(high)
