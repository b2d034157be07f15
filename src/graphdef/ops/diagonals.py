"""Ops that build, read or replace the diagonals and bands of matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops._arrays import zeros
from graphdef.ops._layout import sum_of_all
from graphdef.ops._moves_onnx import PAST_END, chosen, count_up_to, plain, size_along, zero_of
from graphdef.rules import Fact, GradientContext, OnnxContext, Value, gradient, kernel, onnx, shape
from graphdef.rules.dims import require
from graphdef.rules.lowering import supported
from graphdef.shapes import UNKNOWN, Dim, Shape
from graphdef.tensors import Array

_OLD_ALIGNMENT = "LEFT_LEFT"


@shape("Diag")
def diag_shape(x: Fact) -> Shape:
    return x.with_rank_at_least(1) + x.shape


@kernel("Diag", expands=True)
def diag(x: Array) -> Array:
    return np.diag(x.ravel()).reshape(x.shape * 2)


def _half(whole: Shape) -> Shape:
    if whole.rank is None:
        return UNKNOWN
    require(whole.rank and whole.rank % 2 == 0, "the rank must be even and positive")
    return whole[: whole.rank // 2].merge(whole[whole.rank // 2 :])


@shape("DiagPart")
def diag_part_shape(x: Fact) -> Shape:
    return _half(x.shape)


@kernel("DiagPart")
def diag_part(x: Array) -> Array:
    count = _half(Shape(x.shape)).num_elements or 0
    return x.reshape(count, count).diagonal().reshape(x.shape[: x.ndim // 2])


def _offsets_onnx(ctx: OnnxContext, rows: Value, columns: Value) -> Value:
    """For each place of a matrix, the diagonal that it is on."""
    return ctx.op("Sub", count_up_to(ctx, columns), ctx.op("Unsqueeze", count_up_to(ctx, rows), [1]))


def _with_main_diagonal(ctx: OnnxContext, diagonal: Value, others: Value, rows: Value, columns: Value) -> Value:
    """`diagonal` has an element for each column."""
    is_main = ctx.op("Equal", _offsets_onnx(ctx, rows, columns), 0)
    return chosen(ctx, is_main, ctx.op("Unsqueeze", diagonal, [-2]), others)


@onnx("Diag")
def diag_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    count, sizes = ctx.op("Size", x), ctx.op("Shape", x)
    matrix = _with_main_diagonal(ctx, ctx.op("Reshape", x, [-1]), zero_of(ctx, x), count, count)
    return ctx.op("Reshape", matrix, ctx.op("Concat", sizes, sizes, axis=0), allowzero=1)


@onnx("DiagPart")
def diag_part_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    sizes = ctx.op("Shape", x, end=x.rank // 2)
    step = ctx.op("Add", ctx.op("ReduceProd", sizes), 1)
    diagonal = ctx.op("Slice", ctx.op("Reshape", x, [-1]), [0], [PAST_END], [0], step)
    return ctx.op("Reshape", diagonal, sizes, allowzero=1)


@gradient("Diag", "DiagPart")
def diag_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("DiagPart" if ctx.node.op == "Diag" else "Diag", ctx.grad)


class _Band(NamedTuple):
    """The diagonals from `low` to `high`. They are packed one to a row, the highest first."""

    low: int = 0
    high: int = 0

    @classmethod
    def of(cls, k: Array | None) -> _Band:
        if k is None:
            return cls()
        require(k.ndim <= 1 and k.size in (1, 2), "k must be one number or two")
        band = cls(int(k.flat[0]), int(k.flat[-1]))
        require(band.low <= band.high, f"the diagonals {list(band)} are in the wrong order")
        return band

    @classmethod
    def if_known(cls, k: Fact | None) -> _Band | None:
        return cls() if k is None else None if k.value is None else cls.of(k.value)

    @property
    def stack(self) -> tuple[int, ...]:
        """The axis that counts the diagonals, which a single one goes without."""
        return () if self.low == self.high else (self.high - self.low + 1,)

    def longest(self, rows: int, columns: int) -> int:
        inside = all(-rows < offset < columns or offset == 0 for offset in self)
        require(inside, f"the diagonals {list(self)} are outside a matrix of {rows} by {columns}")
        return min(rows + min(self.high, 0), columns - max(self.low, 0))

    def packed_shape(self, matrices: Shape) -> Shape:
        rows, columns = matrices[-2], matrices[-1]
        return matrices[:-2] + self.stack + [None if rows is None or columns is None else self.longest(rows, columns)]

    def matrix_sizes(self, longest: Dim, rows: int | None, columns: int | None) -> list[Dim]:
        """A size of -1 is to be worked out."""
        if longest is None or rows is None or columns is None:
            return [None if size == -1 else size for size in (rows, columns)]
        least = longest - min(self.high, 0), longest + max(self.low, 0)
        if rows == columns == -1:
            rows = columns = max(least)
        rows, columns = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
        fits = min(rows - least[0], columns - least[1]) == 0
        require(fits, f"the diagonals do not fit a matrix of {rows} by {columns}")
        return [rows, columns]

    def places(self, rows: int, columns: int, longest: int, align: str) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The indices of the band's elements when packed, and in the matrix."""
        offsets = np.arange(self.high, self.low - 1, -1)
        lengths = np.minimum(rows + np.minimum(offsets, 0), columns - np.maximum(offsets, 0))
        which, step = np.nonzero(np.arange(longest) < lengths[:, None])
        is_right = np.where(offsets >= 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
        slot = step + (is_right * (longest - lengths))[which]
        offset = offsets[which]
        packed = (..., which, slot) if self.stack else (..., slot)
        return packed, (..., step - np.minimum(offset, 0), step + np.maximum(offset, 0))


def _set_band(matrices: Array, packed: Array, band: _Band, align: str) -> Array:
    source, target = band.places(matrices.shape[-2], matrices.shape[-1], packed.shape[-1], align)
    matrices[target] = packed[source]
    return matrices


def _band_onnx(k: Value | None) -> _Band:
    return _Band.of(None if k is None else k.known("k"))


def _matrix_sizes_onnx(matrices: Shape) -> tuple[int, int]:
    rows, columns = matrices[-2], matrices[-1]
    supported(rows and columns, "except for the main diagonal, the matrices need known sizes that are not 0")
    return rows or 0, columns or 0


def _flat_matrices(ctx: OnnxContext, x: Value) -> Value:
    count = ctx.op("Mul", size_along(ctx, x, -2), size_along(ctx, x, -1))
    return ctx.op("Reshape", x, ctx.op("Concat", ctx.op("Shape", x, end=-2), count, axis=0), allowzero=1)


def _looked_up(ctx: OnnxContext, flat: Value, table: Array, others: Value) -> Value:
    """The elements of the last axis that `table` names, and `others` where it has -1."""
    return chosen(ctx, ctx.constant(table >= 0), ctx.op("Gather", plain(flat), table, axis=-1), others)


def _set_band_onnx(ctx: OnnxContext, others: Value, packed: Value, band: _Band, align: str) -> Value:
    rows, columns = _matrix_sizes_onnx(ctx.result_shape())
    sizes = (*band.stack, band.longest(rows, columns))
    table = _set_band(np.full((rows, columns), -1), np.arange(np.prod(sizes)).reshape(sizes), band, align)
    return _looked_up(ctx, _flat_matrices(ctx, packed) if band.stack else packed, table, others)


@shape("MatrixDiag")
def matrix_diag_shape(x: Fact) -> Shape:
    return x.with_rank_at_least(1) + x.shape[-1:]


@kernel("MatrixDiag", expands=True)
def matrix_diag(x: Array) -> Array:
    return _set_band(zeros(x.shape + x.shape[-1:], x.dtype), x, _Band(), _OLD_ALIGNMENT)


@shape("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v2_shape(x: Fact, k: Fact, rows: Fact, columns: Fact, padding: Fact) -> Shape:
    x.with_rank_at_least(1)
    for scalar in (rows, columns, padding):
        scalar.with_rank(0)
    band = _Band.if_known(k)
    if band is None or x.rank is None:
        return UNKNOWN
    batch = x.shape[: -1 - len(band.stack)]
    require(x.shape.is_compatible_with(batch + band.stack + [None]), f"k names the diagonals {list(band)}")
    return batch + band.matrix_sizes(x.shape[-1], rows.scalar(), columns.scalar())


@kernel("MatrixDiagV2", "MatrixDiagV3", expands=True)
def matrix_diag_v2(
    x: Array, k: Array, rows: Array, columns: Array, padding: Array, *, align: str = _OLD_ALIGNMENT
) -> Array:
    band = _Band.of(k)
    sizes = [size or 0 for size in band.matrix_sizes(x.shape[-1], rows.item(), columns.item())]
    return _set_band(np.full((*x.shape[: -1 - len(band.stack)], *sizes), padding, x.dtype), x, band, align)


@onnx("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_onnx(
    x: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    padding: Value | None = None,
    *,
    align: str = _OLD_ALIGNMENT,
    ctx: OnnxContext,
) -> Value:
    band, others = _band_onnx(k), padding or zero_of(ctx, x)
    if band == _Band() and all(size is None or size.array == -1 for size in (rows, columns)):
        size = size_along(ctx, x, -1)
        return _with_main_diagonal(ctx, x, others, size, size)
    return _set_band_onnx(ctx, others, x, band, align)


def _sibling(ctx: GradientContext, op: str, *inputs: Output) -> Output:
    """Add `op` in the node's own version and alignment."""
    version = ctx.node.op[-2:] if ctx.node.op.endswith(("V2", "V3")) else ""
    return ctx.add(op + version, *inputs, **ctx.settings("align"))


def _band_of_grad(ctx: GradientContext, k: Output | None) -> Output:
    how = () if k is None else (k, ctx.constant(0, ctx.grad.dtype))
    return _sibling(ctx, "MatrixDiagPart", ctx.grad, *how)


def _padding_gradient(ctx: GradientContext) -> Output:
    x, *how, padding = ctx.node.inputs
    is_padding = ctx.add(ctx.node.op, ctx.zeros_like(x), *how, ctx.add("OnesLike", padding), **ctx.settings("align"))
    return sum_of_all(ctx, ctx.grad * is_padding)


@gradient("MatrixDiag")
def matrix_diag_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return _band_of_grad(ctx, None)


@gradient("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v2_gradient(
    x: Output, k: Output, rows: Output, columns: Output, padding: Output, *, ctx: GradientContext
) -> tuple[Output | None, ...]:
    return _band_of_grad(ctx, k), None, None, None, _padding_gradient(ctx)


@shape("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_shape(x: Fact, k: Fact | None = None, padding: Fact | None = None) -> Shape:
    x.with_rank_at_least(2)
    band = _Band.if_known(k)
    return UNKNOWN if band is None else band.packed_shape(x.shape)


@kernel("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    x: Array, k: Array | None = None, padding: Array | None = None, *, align: str = _OLD_ALIGNMENT
) -> Array:
    require(x.ndim >= 2, "a matrix is needed")
    require(padding is None or not padding.ndim, "the value to pad with must be a scalar")
    band, (rows, columns) = _Band.of(k), x.shape[-2:]
    longest = band.longest(rows, columns)
    packed = np.full((*x.shape[:-2], *band.stack, longest), 0 if padding is None else padding, x.dtype)
    target, source = band.places(rows, columns, longest, align)
    packed[target] = x[source]
    return packed


@onnx("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_onnx(
    x: Value, k: Value | None = None, padding: Value | None = None, *, align: str = _OLD_ALIGNMENT, ctx: OnnxContext
) -> Value:
    flat = _flat_matrices(ctx, x)
    if _band_onnx(k) == _Band():
        width = size_along(ctx, x, -1)
        steps = count_up_to(ctx, ctx.op("Min", size_along(ctx, x, -2), width))
        return ctx.op("Gather", flat, ctx.op("Mul", steps, ctx.op("Add", width, 1)), axis=-1)
    rows, columns = _matrix_sizes_onnx(x.shape)
    places = np.arange(rows * columns).reshape(rows, columns)
    table = matrix_diag_part(places, None if k is None else k.array, np.array(-1), align=align)
    return _looked_up(ctx, flat, table, padding or zero_of(ctx, x))


@gradient("MatrixDiagPart")
def matrix_diag_part_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("MatrixSetDiag", ctx.zeros_like(x), ctx.grad)


@gradient("MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_v2_gradient(
    x: Output, k: Output, padding: Output, *, ctx: GradientContext
) -> tuple[Output, None, Output]:
    return _sibling(ctx, "MatrixSetDiag", ctx.zeros_like(x), ctx.grad, k), None, _padding_gradient(ctx)


@shape("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_shape(x: Fact, diagonals: Fact, k: Fact | None = None) -> Shape:
    x.with_rank_at_least(2)
    diagonals.with_rank_at_least(1)
    band = _Band.if_known(k)
    if band is None:
        return x.shape
    packed = diagonals.shape.merge(band.packed_shape(x.shape))
    return x.shape.merge(packed[: -1 - len(band.stack)] + Shape.of_rank(2))


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(x: Array, diagonals: Array, k: Array | None = None, *, align: str = _OLD_ALIGNMENT) -> Array:
    require(x.ndim >= 2, "a matrix is needed")
    band = _Band.of(k)
    needed = band.packed_shape(Shape(x.shape))
    require(needed == diagonals.shape, f"the diagonals must have the shape {needed}")
    return _set_band(x.copy(), diagonals, band, align)


@onnx("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_onnx(
    x: Value, diagonals: Value, k: Value | None = None, *, align: str = _OLD_ALIGNMENT, ctx: OnnxContext
) -> Value:
    if (band := _band_onnx(k)) != _Band():
        return _set_band_onnx(ctx, x, diagonals, band, align)
    rows, columns = size_along(ctx, x, -2), size_along(ctx, x, -1)
    sources = ctx.op("Min", count_up_to(ctx, columns), ctx.op("Sub", rows, 1))  # a wide matrix has spare columns
    return _with_main_diagonal(ctx, ctx.op("Gather", diagonals, sources, axis=-1), x, rows, columns)


@gradient("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_gradient(
    x: Output, diagonals: Output, k: Output | None = None, *, ctx: GradientContext
) -> tuple[Output, Output]:
    kept = _sibling(ctx, "MatrixSetDiag", ctx.grad, ctx.zeros_like(diagonals), *ctx.node.inputs[2:])
    return kept, _band_of_grad(ctx, k)


@shape("MatrixBandPart")
def matrix_band_part_shape(x: Fact, lower: Fact, upper: Fact) -> Fact | Shape:
    x.with_rank_at_least(2)
    return x.alike()


@kernel("MatrixBandPart")
def matrix_band_part(x: Array, lower: Array, upper: Array) -> Array:
    require(x.ndim >= 2 and not lower.ndim and not upper.ndim, "a matrix and two scalars are needed")
    rows, columns = x.shape[-2:]
    require(lower <= rows and upper <= columns, "the band is wider than the matrix")
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    inside = ((lower < 0) | (offsets >= -lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, zeros((), x.dtype))


@onnx("MatrixBandPart")
def matrix_band_part_onnx(x: Value, lower: Value, upper: Value, *, ctx: OnnxContext) -> Value:
    offsets = _offsets_onnx(ctx, size_along(ctx, x, -2), size_along(ctx, x, -1))

    def is_within(distances: Value, limit: Value) -> Value:
        most = ctx.cast(limit, dtypes.int64)
        return ctx.op("Or", ctx.op("Less", most, 0), ctx.op("LessOrEqual", distances, most))

    inside = ctx.op("And", is_within(ctx.op("Neg", offsets), lower), is_within(offsets, upper))
    return chosen(ctx, inside, x, zero_of(ctx, x))


@gradient("MatrixBandPart")
def matrix_band_part_gradient(x: Output, lower: Output, upper: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("MatrixBandPart", ctx.grad, lower, upper)
