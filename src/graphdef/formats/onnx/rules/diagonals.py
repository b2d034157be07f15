"""Ops that build, read or replace the diagonals and bands of matrices."""

from __future__ import annotations

import numpy as np

from graphdef import dtypes
from graphdef.formats.onnx.rules._moves import PAST_END, chosen, count_up_to, plain, size_along, zero_of
from graphdef.ops.array.diagonals import Band, matrix_diag_part, set_band
from graphdef.rules import OnnxContext, Value, onnx
from graphdef.rules.dims import supported
from graphdef.shapes import Shape
from graphdef.tensors import Array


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


def _band_onnx(k: Value) -> Band:
    return Band.of(k.known("k"))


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


def _set_band_onnx(ctx: OnnxContext, others: Value, packed: Value, band: Band, align: str) -> Value:
    rows, columns = _matrix_sizes_onnx(ctx.result_shape())
    sizes = (*band.stack, band.longest(rows, columns))
    table = set_band(np.full((rows, columns), -1), np.arange(np.prod(sizes)).reshape(sizes), band, align)
    return _looked_up(ctx, _flat_matrices(ctx, packed) if band.stack else packed, table, others)


@onnx("MatrixDiagV3")
def matrix_diag_onnx(
    x: Value,
    k: Value,
    rows: Value,
    columns: Value,
    padding: Value,
    *,
    align: str,
    ctx: OnnxContext,
) -> Value:
    band, others = _band_onnx(k), padding
    if band == Band() and all(size.array == -1 for size in (rows, columns)):
        size = size_along(ctx, x, -1)
        return _with_main_diagonal(ctx, x, others, size, size)
    return _set_band_onnx(ctx, others, x, band, align)


@onnx("MatrixDiagPartV3")
def matrix_diag_part_onnx(x: Value, k: Value, padding: Value, *, align: str, ctx: OnnxContext) -> Value:
    flat = _flat_matrices(ctx, x)
    if _band_onnx(k) == Band():
        width = size_along(ctx, x, -1)
        steps = count_up_to(ctx, ctx.op("Min", size_along(ctx, x, -2), width))
        return ctx.op("Gather", flat, ctx.op("Mul", steps, ctx.op("Add", width, 1)), axis=-1)
    rows, columns = _matrix_sizes_onnx(x.shape)
    places = np.arange(rows * columns).reshape(rows, columns)
    table = matrix_diag_part(places, k.array, np.array(-1), align=align)
    return _looked_up(ctx, flat, table, padding)


@onnx("MatrixSetDiagV3")
def matrix_set_diag_onnx(x: Value, diagonals: Value, k: Value, *, align: str, ctx: OnnxContext) -> Value:
    if (band := _band_onnx(k)) != Band():
        return _set_band_onnx(ctx, x, diagonals, band, align)
    rows, columns = size_along(ctx, x, -2), size_along(ctx, x, -1)
    sources = ctx.op("Min", count_up_to(ctx, columns), ctx.op("Sub", rows, 1))  # a wide matrix has spare columns
    return _with_main_diagonal(ctx, ctx.op("Gather", diagonals, sources, axis=-1), x, rows, columns)


@onnx("MatrixBandPart")
def matrix_band_part_onnx(x: Value, lower: Value, upper: Value, *, ctx: OnnxContext) -> Value:
    offsets = _offsets_onnx(ctx, size_along(ctx, x, -2), size_along(ctx, x, -1))

    def is_within(distances: Value, limit: Value) -> Value:
        most = ctx.cast(limit, dtypes.int64)
        return ctx.op("Or", ctx.op("Less", most, 0), ctx.op("LessOrEqual", distances, most))

    inside = ctx.op("And", is_within(ctx.op("Neg", offsets), lower), is_within(offsets, upper))
    return chosen(ctx, inside, x, zero_of(ctx, x))
