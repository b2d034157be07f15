"""Ops that read, write or find elements by their indices."""

from __future__ import annotations

from graphdef import dtypes
from graphdef.errors import quoted
from graphdef.formats.onnx.rules._rows import scattered_rows
from graphdef.ops.array.gathering import batch_rank
from graphdef.rules import OnnxContext, Value, onnx
from graphdef.rules.dims import axis_in, supported


@onnx("GatherV2")
def gather_onnx(x: Value, indices: Value, axis: Value, *, batch_dims: int, ctx: OnnxContext) -> Value:
    position = int(axis.known("the axis").item())
    batch = batch_dims and batch_rank(batch_dims, indices.rank)
    if not batch:
        wide = indices if indices.dtype is dtypes.int32 else ctx.cast(indices, dtypes.int64)
        return ctx.op("Gather", x, wide, axis=position)
    # GatherND indexes the axis that follows the batch axes, so the axes in between step aside.
    position, picks = axis_in(position, x.rank), indices.rank - batch
    moved = ctx.transposed(x, [*range(batch), position, *range(batch, position), *range(position + 1, x.rank)])
    found = ctx.op("GatherND", moved, ctx.op("Unsqueeze", ctx.cast(indices, dtypes.int64), [-1]), batch_dims=batch)
    between, after = range(indices.rank, position + picks), range(position + picks, x.rank - 1 + picks)
    return ctx.transposed(found, [*range(batch), *between, *range(batch, indices.rank), *after])


def _exportable(ctx: OnnxContext, indices: Value, policy: str) -> Value:
    supported(policy in ("", "DEFAULT", "ERROR"), f"bad_indices_policy cannot be {quoted(policy)}")
    supported(indices.shape[-1] != 0, "an index must have at least one number")
    return ctx.cast(indices, dtypes.int64)


@onnx("GatherNd")
def gather_nd_onnx(x: Value, indices: Value, *, bad_indices_policy: str = "", ctx: OnnxContext) -> Value:
    return ctx.op("GatherND", x, _exportable(ctx, indices, bad_indices_policy))


def _scatter_onnx(
    ctx: OnnxContext, x: Value, indices: Value, updates: Value, reduction: str | None, policy: str
) -> Value:
    depth = indices.shape[-1]
    supported(depth is not None, "the last size of the indices must be known")
    # Looking the row numbers up checks each index against its own axis.
    leading = ctx.op("Shape", x, end=depth)
    numbers = ctx.op("Range", 0, ctx.op("ReduceProd", leading, keepdims=0), 1)
    rows = ctx.op("GatherND", ctx.op("Reshape", numbers, leading, allowzero=1), _exportable(ctx, indices, policy))
    matrix, values = ctx.op("Flatten", x, axis=depth), ctx.op("Flatten", updates, axis=indices.rank - 1)
    return ctx.op("Reshape", scattered_rows(ctx, matrix, rows, values, reduction), ctx.op("Shape", x), allowzero=1)


@onnx("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax")
def tensor_scatter_onnx(
    x: Value, indices: Value, updates: Value, *, bad_indices_policy: str, ctx: OnnxContext
) -> Value:
    kind = ctx.node.op.removeprefix("TensorScatter").lower()
    return _scatter_onnx(ctx, x, indices, updates, None if kind == "update" else kind, bad_indices_policy)


@onnx("Where")
def where_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    return ctx.op("Transpose", ctx.op("NonZero", ctx.cast(x, dtypes.bool)), perm=[1, 0])


@onnx("Unique", "UniqueWithCounts")
def unique_onnx(x: Value, *, ctx: OnnxContext) -> list[Value]:
    keys = x if x.dtype is dtypes.string else ctx.cast(x, dtypes.float64 if x.dtype.is_floating else dtypes.int64)
    if x.dtype.is_floating:
        # No NaN equals another, so each is told apart by its position, in a second column.
        is_nan = ctx.op("IsNaN", keys)
        places = ctx.cast(ctx.op("Range", 0, ctx.op("Size", x), 1), dtypes.float64)
        columns = ctx.op("Where", is_nan, 0.0, keys), ctx.op("Where", is_nan, places, -1.0)
        keys = ctx.op("Concat", *(ctx.op("Unsqueeze", column, [1]) for column in columns), axis=1)
    _, firsts, groups, counts = ctx.ops(4, "Unique", keys, sorted=0, axis=0 if x.dtype.is_floating else None)
    return [ctx.op("Gather", x, firsts), groups, counts][: ctx.node.num_outputs]
