"""Turning floats into quantised integers and back, and moving those to another range."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import UnsupportedError
from graphdef.ir.output import Output
from graphdef.ops.math.rounding import add_round_half_away, round_half_away
from graphdef.ops.quant._ranges import Range, Ranged, RangedShape, along, bounds_shape, ranged_shape, saturated
from graphdef.rules import DecompositionContext, Fact, decomposition, kernel, shape
from graphdef.rules.dims import require, supported
from graphdef.shapes import Shape
from graphdef.tensors import Array

_FRACTION_BITS = 16


def _whole_range(dtype: np.dtype[Any], low: Array, high: Array, axis: int) -> Range:
    if axis != -1:
        raise UnsupportedError("the mode MIN_FIRST cannot have a range for each slice")
    return Range(dtype, low, high)


@shape("QuantizeV2")
def quantize_shape(x: Fact, low: Fact, high: Fact, *, axis: int) -> RangedShape:
    bounds = bounds_shape(x, low, high, axis)
    return x.shape, bounds, bounds


@kernel("QuantizeV2")
def quantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> Ranged:
    require(mode == "SCALED" or round_mode == "HALF_AWAY_FROM_ZERO", f"{round_mode} needs the mode SCALED")
    low, high = along(x, low, axis), along(x, high, axis)
    require((low <= high).all(), "the minimum must not be above the maximum")
    least_width = np.maximum(1, np.maximum(np.abs(low), np.abs(high))) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + least_width), 0)
    first, last = np.iinfo(T.numpy).min, np.iinfo(T.numpy).max
    if mode == "MIN_FIRST":
        codes = _whole_range(T.numpy, low, high, axis).encode(x)
    elif mode == "SCALED":
        first += narrow_range
        unlimited = np.finfo(np.float32).max
        sides = (np.where(code * at > 0, code / at, unlimited) for code, at in ((first, low), (last, high)))
        scale = np.minimum(next(sides), next(sides))
        low, high = first / scale, last / scale
        scaled = np.clip(x, low, high) * scale
        codes = np.rint(scaled) if round_mode == "HALF_TO_EVEN" else round_half_away(scaled)
    else:
        scale = ((last - first) / (high - low).astype(np.float64)).astype(np.float32)
        scaled = (np.clip(x, low, high) - low) * scale
        codes = round_half_away(scaled + first) if first else np.floor(scaled + 0.5)
    bounds = () if axis == -1 else (-1,)
    return saturated(codes.astype(np.float64), T.numpy), low.reshape(bounds), high.reshape(bounds)


@shape("Dequantize")
def dequantize_shape(codes: Fact, low: Fact, high: Fact, *, axis: int) -> Shape:
    bounds_shape(codes, low, high, axis)
    return codes.shape


@kernel("Dequantize")
def dequantize(codes: Array, low: Array, high: Array, *, mode: str, narrow_range: bool, axis: int) -> Array:
    low, high = along(codes, low, axis), along(codes, high, axis)
    first, last = np.iinfo(codes.dtype).min, np.iinfo(codes.dtype).max
    if mode == "MIN_FIRST":
        return _whole_range(codes.dtype, low, high, axis).decode(codes)
    if mode == "SCALED":
        step = np.maximum(low / (first + narrow_range), high / last) if first else high / last
        return codes.astype(np.float32) * step
    return (codes.astype(np.float32) - first) * ((high - low) / (last - first)) + low


@decomposition("Dequantize")
def dequantize_decomposed(
    codes: Output, low: Output, high: Output, *, mode: str, narrow_range: bool, axis: int, ctx: DecompositionContext
) -> Output:
    plain = dtypes.as_dtype(codes.dtype.numpy.name)
    first, last = float(np.iinfo(plain.numpy).min), float(np.iinfo(plain.numpy).max)
    x = ctx.cast(ctx.add("Bitcast", codes, type=plain), dtypes.float32)
    if axis != -1:
        supported(mode != "MIN_FIRST", "the mode MIN_FIRST cannot have a range for each slice")
        low, high = (ctx.add("Reshape", bound, [-1, *[1] * (ctx.rank(codes) - axis - 1)]) for bound in (low, high))
    if mode == "SCALED":
        return x * (ctx.add("Maximum", low / (first + narrow_range), high / last) if first else high / last)
    step = (high - low) / (last - first)
    if mode == "MIN_COMBINED":
        return (x - first) * step + low
    start = ctx.where(ctx.add("Equal", low, high), low, add_round_half_away(ctx, low / step) * step)
    return x * step + (start - step * first)


@shape("RequantizationRange")
def used_range_shape(codes: Fact, *bounds: Fact) -> tuple[Shape, Shape]:
    return ranged_shape(codes.shape, *bounds)[1:]


@kernel("RequantizationRange")
def used_range(codes: Array, low: Array, high: Array) -> tuple[Any, Any]:
    given, limits = Range(codes.dtype, low, high), np.iinfo(codes.dtype)
    least, most = int(codes.min(initial=limits.max)), int(codes.max(initial=limits.min))
    return np.minimum(given.value_of(least), 0), given.value_of(most)


def _to_bytes(codes: Array, old: Range, new: Range) -> Ranged:
    """From 32 bits to 8, in fixed point."""
    if old.dtype != np.int32 or new.dtype != np.uint8:
        raise UnsupportedError("only qint32 can be requantised, and only to quint8")
    if not new.width:
        return np.zeros(codes.shape, np.uint8), new.low, new.high
    one = 1 << _FRACTION_BITS
    scale = int(255 * one * old.width / new.width)
    middle = int((old.low + old.high) / 2 * np.float32(255 / new.width) * one)
    start = int(round_half_away(one * (np.float64(new.low) * 255) / new.width))
    fixed = ((codes.astype(np.int64) * scale) >> 32) + (middle - start + one // 2)
    return saturated(fixed >> _FRACTION_BITS, new.dtype), new.low, new.high


@shape("Requantize", "QuantizeDownAndShrinkRange")
def requantize_shape(codes: Fact, *bounds: Fact) -> RangedShape:
    return ranged_shape(codes.shape, *bounds)


@kernel("Requantize")
def requantize(codes: Array, low: Array, high: Array, new_low: Array, new_high: Array, *, out_type: DType) -> Ranged:
    new = Range(out_type.numpy, new_low, new_high)
    require(new.low <= 0 and new.low <= new.high, "the new minimum must not be above 0 or the new maximum")
    return _to_bytes(codes, Range(codes.dtype, low, high), new)


@kernel("QuantizeDownAndShrinkRange")
def shrink_range(codes: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    return _to_bytes(codes, Range(codes.dtype, low, high), Range(out_type.numpy, *used_range(codes, low, high)))
