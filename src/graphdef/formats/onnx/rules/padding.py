"""Ops that put a border round a tensor."""

from __future__ import annotations

import numpy as np

from graphdef.formats.onnx.rules._moves import (
    as_scalar,
    as_stored,
    befores_and_afters,
    concatenated,
    elements,
    flipped,
    from_other_end,
    int64s,
    plain,
    sliced,
)
from graphdef.rules import OnnxContext, Value, onnx

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


@onnx("Pad", "PadV2")
def pad_onnx(x: Value, paddings: Value, value: Value | None = None, *, ctx: OnnxContext) -> Value:
    return _padded_onnx(ctx, x, paddings, "constant", value and as_scalar(ctx, value))


def _padded_onnx(ctx: OnnxContext, x: Value, paddings: Value, mode: str, value: Value | None) -> Value:
    rank = ctx.result_shape().rank
    if rank == 0:
        return x
    if rank is None:
        amounts = int64s(ctx, ctx.transposed(paddings, (1, 0)))
        return ctx.op("Pad", plain(x), amounts, value, mode=mode)
    stored, order = as_stored(ctx, x)
    amounts = befores_and_afters(ctx, paddings, np.argsort(order or range(rank)).tolist())
    # ONNX Runtime merges a Pad that names no axes into the next op, even a MaxPool, which then misses the zeros.
    readers = [node.op for node in ctx.node.output().consumers]
    axes = None if readers and all(op in _CONVOLUTIONS for op in readers) else list(range(rank))
    return ctx.restored(ctx.op("Pad", stored, amounts, *([value, axes] if value or axes else []), mode=mode), order)


@onnx("MirrorPad")
def mirror_pad_onnx(x: Value, paddings: Value, *, mode: str, ctx: OnnxContext) -> Value:
    if mode == "REFLECT":
        return _padded_onnx(ctx, x, paddings, "reflect", None)
    rank = ctx.result_shape().rank or x.rank
    amounts = elements(ctx, paddings, 2 * rank)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2])):
        head = [flipped(ctx, sliced(ctx, x, {axis: (0, before, 1)}), [axis])] if before else []
        tail = [sliced(ctx, x, {axis: (-1, from_other_end(ctx, after), -1)})] if after else []
        if head or tail:
            x = concatenated(ctx, [*head, x, *tail], axis)
    return x
