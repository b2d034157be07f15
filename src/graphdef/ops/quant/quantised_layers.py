"""Arithmetic and layers on quantised integers. Each tensor comes with the bounds of its range."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import UnsupportedError
from graphdef.ops.nn.windows import Window, windowed
from graphdef.ops.quant._ranges import Range, Ranged, RangedShape, ranged_shape, saturated
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import axis_in, broadcast, divided, product, require, same, total
from graphdef.rules.kernel_calls import check_fits
from graphdef.shapes import Shape
from graphdef.tensors import Array

_WIDE = np.dtype(np.int32)
# How many times wider than its terms' ranges the range of a sum is.
_ADD_HEADROOM, _BIAS_HEADROOM = 2**14, 2**17


def _operands(x: Array, y: Array, bounds: tuple[Array, ...], result: DType | None = None) -> tuple[Range, Range]:
    if x.itemsize != 1 or y.itemsize != 1 or (result is not None and result.numpy != _WIDE):
        raise UnsupportedError("the inputs must have 8 bits, and the result be qint32")
    return Range(x.dtype, *bounds[:2]), Range(y.dtype, *bounds[2:])


def _centred(codes: Array, of: Range) -> Array:
    """With 0 standing for 0. Sums of products of these are exact in float64, which BLAS can multiply."""
    return codes.astype(np.float64) - of.zero


def _product(codes: Array, first: Range, second: Range) -> Ranged:
    step = first.step * second.step
    return codes.astype(np.int64), step * np.iinfo(_WIDE).min, step * np.iinfo(_WIDE).max


def _sum_range(first: Range, second: Range, headroom: int) -> Range:
    reach = np.abs([first.low, first.high, second.low, second.high]).max() * headroom
    return Range(_WIDE, -reach, reach)


@shape("QuantizedAdd", "QuantizedMul")
def elementwise_shape(x: Fact, y: Fact, *bounds: Fact) -> RangedShape:
    return ranged_shape(broadcast(x.shape, y.shape), *bounds)


@kernel("QuantizedMul", expands=True)
def multiply(x: Array, y: Array, *bounds: Array, Toutput: DType) -> Ranged:
    first, second = _operands(x, y, bounds, Toutput)
    return _product(_centred(x, first) * _centred(y, second), first, second)


@kernel("QuantizedAdd", expands=True)
def add(x: Array, y: Array, *bounds: Array, Toutput: DType) -> Ranged:
    first, second = _operands(x, y, bounds, Toutput)
    joint = _sum_range(first, second, _ADD_HEADROOM)

    def widened(codes: Array, of: Range, is_single: bool) -> Any:
        if is_single:
            return joint.nearest_code(of.value_of(codes.item()))
        start, second_code = (joint.code_of(of.value_of(code)) for code in (0, 1))
        return saturated(start + codes.astype(np.int64) * (second_code - start), _WIDE)

    codes = widened(x, first, x.size == 1) + widened(y, second, y.size == 1 and x.size != 1)
    return np.reshape(codes, np.broadcast_shapes(x.shape, y.shape)), joint.low, joint.high


@shape("QuantizedBiasAdd")
def bias_add_shape(x: Fact, bias: Fact, *bounds: Fact) -> RangedShape:
    channels = same(x.with_rank_at_least(2)[-1], bias.with_rank(1)[0])
    return ranged_shape(x.shape[:-1] + Shape([channels]), *bounds)


@kernel("QuantizedBiasAdd", expands=True)
def bias_add(x: Array, bias: Array, *bounds: Array, out_type: DType) -> Ranged:
    first, second = _operands(x, bias, bounds, out_type)
    joint = _sum_range(first, second, _BIAS_HEADROOM)
    codes = joint.encode(first.decode(x)) + (joint.encode(second.decode(bias)) + joint.nearest_code(0))
    return codes, joint.low, joint.high


@shape("QuantizedMatMul")
def matmul_shape(a: Fact, b: Fact, *bounds: Fact, transpose_a: bool, transpose_b: bool) -> RangedShape:
    rows, a_depth = a.with_rank(2)[:: -1 if transpose_a else 1]
    b_depth, columns = b.with_rank(2)[:: -1 if transpose_b else 1]
    same(a_depth, b_depth)
    return ranged_shape(Shape([rows, columns]), *bounds)


@kernel("QuantizedMatMul", ignores=("Tactivation",), expands=True)
def matmul(a: Array, b: Array, *bounds: Array, transpose_a: bool, transpose_b: bool, Toutput: DType) -> Ranged:
    first, second = _operands(a, b, bounds, Toutput)
    codes = _centred(a.T if transpose_a else a, first) @ _centred(b.T if transpose_b else b, second)
    return _product(codes, first, second)


@shape("QuantizedConv2D")
@windowed
def conv_shape(x: Fact, filters: Fact, *rest: Any) -> RangedShape:
    *bounds, window = rest
    batch, spatial, channels = window.split(x.with_rank(4))
    *taps, depth, count = filters.with_rank(4)
    same(channels, depth)
    return ranged_shape(window.join(batch, window.counts(spatial, taps), count), *bounds)


@kernel("QuantizedConv2D", expands=True)
@windowed
def conv(x: Array, filters: Array, *rest: Any) -> Ranged:
    *bounds, window = rest
    first, second = _operands(x, filters, tuple(bounds))
    patches = window.over(x.shape[1:3], filters.shape[:2]).patches(_centred(x, first))
    check_fits(patches.shape, patches.itemsize)
    return _product(np.tensordot(patches, _centred(filters, second), 3), first, second)


@shape("QuantizedRelu", "QuantizedRelu6")
def relu_shape(x: Fact, *bounds: Fact) -> RangedShape:
    return ranged_shape(x.shape, *bounds)


@kernel("QuantizedRelu")
def relu(x: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    require(out_type.numpy == x.dtype, "out_type must be the type of the input")
    given = Range(x.dtype, low, high)
    return np.maximum(x, given.nearest_code(0)), given.low, given.high


@kernel("QuantizedRelu6")
def relu6(x: Array, low: Array, high: Array, *, out_type: DType) -> Ranged:
    codes, low, high = relu(x, low, high, out_type=out_type)
    return np.minimum(codes, Range(x.dtype, low, high).nearest_code(6)), low, high


@shape("QuantizedMaxPool", "QuantizedAvgPool")
@windowed
def pool_shape(x: Fact, low: Fact, high: Fact, window: Window) -> RangedShape:
    require(window.depth == 1, "quantised channels cannot be pooled")
    batch, spatial, channels = window.split(x.with_rank(4))
    return ranged_shape(window.join(batch, window.counts(spatial, window.taps), channels), low, high)


def _pooled(x: Array, window: Window, combine: np.ufunc, start: int) -> Array:
    grid = window.over(x.shape[1:3])
    result = np.full(grid.result_shape(len(x), x.shape[3]), start, np.int64)
    for _, windows, elements in grid.overlaps():
        combine(result[windows], x[elements], out=result[windows])
    return result


@kernel("QuantizedMaxPool", expands=True)
@windowed
def max_pool(x: Array, low: Array, high: Array, window: Window) -> Ranged:
    return _pooled(x, window, np.maximum, np.iinfo(x.dtype).min), low, high


@kernel("QuantizedAvgPool", expands=True)
@windowed
def avg_pool(x: Array, low: Array, high: Array, window: Window) -> Ranged:
    counts = _pooled(np.ones_like(x[:1, ..., :1]), window, np.add, 0)
    return np.trunc(_pooled(x, window, np.add, 0) / counts), low, high


@shape("QuantizedReshape")
def reshape_shape(x: Fact, sizes: Fact, *bounds: Fact) -> RangedShape:
    result, count = sizes.as_shape(), x.shape.num_elements
    known = product(*(size for size in result.dims or () if size is not None))
    if count is not None and known and result.dims and result.dims.count(None) == 1:
        result = Shape([divided(count, known) if size is None else size for size in result])
    same(count, result.num_elements)
    return ranged_shape(result, *bounds)


@kernel("QuantizedReshape", expands=True)
def reshape(x: Array, sizes: Array, low: Array, high: Array) -> Ranged:
    return x.reshape(sizes.tolist()), low, high


@shape("QuantizedConcat")
def concat_shape(axis: Fact, parts: list[Fact], lows: list[Fact], highs: list[Fact]) -> RangedShape:
    rank, index = same(*(part.rank for part in parts)), axis.scalar()
    result = Shape.of_rank(rank)
    if rank is not None and index is not None:
        index = axis_in(index, rank)
        result = Shape([(total if at == index else same)(*(part.shape[at] for part in parts)) for at in range(rank)])
    return ranged_shape(result, *lows, *highs)


@kernel("QuantizedConcat", expands=True)
def concat(axis: Array, parts: list[Array], lows: list[Array], highs: list[Array]) -> Ranged:
    dtype = parts[0].dtype
    low, high = np.minimum(np.min(lows), 0), np.max(highs)
    if dtype.kind == "i":
        high = np.maximum(np.abs(low), np.abs(high))
        low = -high
    joint = Range(dtype, low, high)
    ranges = [Range(dtype, *bounds) for bounds in zip(lows, highs)]
    moved = [part if own == joint else joint.encode(own.decode(part)) for part, own in zip(parts, ranges)]
    return np.concatenate(moved, int(axis)), low, high
