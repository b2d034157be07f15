"""Ops that rank values, or count them into bins."""

from __future__ import annotations

from graphdef import dtypes
from graphdef.formats.onnx.rules._rows import filled
from graphdef.formats.onnx.rules._terms import widened
from graphdef.rules import OnnxContext, Value, onnx


def _as_vector(ctx: OnnxContext, count: Value) -> Value:
    count = ctx.cast(count, dtypes.int64)
    return ctx.op("Reshape", count, [1]) if count.array is None else ctx.constant(count.array.reshape(1))


def _top_k(ctx: OnnxContext, x: Value, k: Value) -> list[Value]:
    if k.array is not None and not k.array.any():  # ONNX wants a positive k
        return [ctx.op("Slice", x, [0], [0], [-1])] * 2
    return ctx.ops(2, "TopK", widened(ctx, x), _as_vector(ctx, k))


@onnx("TopKV2", ignores=("sorted",))
def top_k_v2_onnx(x: Value, k: Value, *, ctx: OnnxContext) -> list[Value]:
    return _top_k(ctx, x, k)


@onnx("NthElement")
def nth_element_onnx(x: Value, n: Value, *, reverse: bool, ctx: OnnxContext) -> Value:
    leading, _ = ctx.ops(2, "TopK", widened(ctx, x), ctx.op("Add", _as_vector(ctx, n), 1), largest=reverse)
    return ctx.op("Gather", leading, -1, axis=-1)


@onnx("Bincount", "DenseBincount")
def bincount_onnx(x: Value, size: Value, weights: Value, *, binary_output: bool = False, ctx: OnnxContext) -> Value:
    """Values past the last bin go to a spare one, which is then cut off."""
    is_batch = ctx.node.op == "DenseBincount" and x.rank == 2
    count, values = ctx.op("Reshape", ctx.cast(size, dtypes.int64), [1]), ctx.cast(x, dtypes.int64)
    rows = values if is_batch else ctx.op("Reshape", values, [1, -1])
    sizes, kind = ctx.op("Shape", rows), weights.dtype
    if binary_output or 0 in (weights.shape.dims or ()):
        updates = filled(ctx, sizes, kind, 1)
    else:  # the ones are reached only if there turn out to be no weights
        padded = ctx.op("Concat", ctx.op("Reshape", weights, [-1]), filled(ctx, _flat_size(ctx, rows), kind, 1), axis=0)
        updates = ctx.op("Reshape", ctx.op("Slice", padded, [0], _flat_size(ctx, rows)), sizes, allowzero=1)
    bins = filled(ctx, ctx.op("Concat", ctx.op("Shape", rows, end=1), ctx.op("Add", count, 1), axis=0), kind)
    places = ctx.op("Where", ctx.op("Less", rows, count), rows, count)
    bins = ctx.op("ScatterElements", bins, places, updates, axis=1, reduction="max" if binary_output else "add")
    bins = ctx.op("Slice", bins, [0], count, [1])
    return bins if is_batch else ctx.op("Squeeze", bins, [0])


def _flat_size(ctx: OnnxContext, x: Value) -> Value:
    return ctx.op("Reshape", ctx.op("Size", x), [1])
