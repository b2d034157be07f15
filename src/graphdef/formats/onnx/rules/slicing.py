"""Ops that read or write a regular part of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.formats.onnx.rules._moves import (
    PAST_END,
    Int,
    as_stored,
    elements,
    flipped,
    from_other_end,
    int64s,
    sliced,
    squeezed,
    unsqueezed,
)
from graphdef.ops.array.elements import vector
from graphdef.ops.array.slicing import strided_index
from graphdef.rules import OnnxContext, Value, onnx


@onnx("Slice")
def slice_onnx(x: Value, begin: Value, size: Value, *, ctx: OnnxContext) -> Value:
    if ctx.result_shape().rank == 0:
        return x
    stored, order = as_stored(ctx, x)
    starts, counts = int64s(ctx, begin), int64s(ctx, size)
    if starts.array is not None and counts.array is not None:
        stops = ctx.constant(np.where(counts.array == -1, PAST_END, starts.array + counts.array))
    else:
        stops = ctx.op("Where", ctx.op("Equal", counts, -1), PAST_END, ctx.op("Add", starts, counts))
    return ctx.restored(ctx.op("Slice", stored, starts, stops, order and list(order)), order)


@onnx("StridedSlice")
def strided_slice_onnx(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    ctx: OnnxContext,
) -> Value:
    steps = vector(strides.known("the strides"), "strides")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    index = strided_index(elements(ctx, begin, len(steps)), elements(ctx, end, len(steps)), steps, masks)
    spans: dict[int, tuple[Int, Int, int]] = {}
    backwards, dropped = [], []
    for axis, item in _by_axis([item for item in index if item is not None]).items():
        if not isinstance(item, slice):
            spans[axis] = item, _stop_after(ctx, item), 1
            dropped.append(axis)
            continue
        start, stop = item.start, item.stop
        if item.step < 0:  # ONNX clamps the bounds of a backward slice differently, so the axis is reversed first
            backwards.append(axis)
            start, stop = (None if bound is None else from_other_end(ctx, bound) for bound in (start, stop))
        if start or stop is not None or abs(item.step) != 1:
            spans[axis] = start or 0, PAST_END if stop is None else stop, abs(item.step)
    in_result = _by_axis([item for item in index if not isinstance(item, int | Value)])
    part = squeezed(ctx, sliced(ctx, flipped(ctx, x, backwards), spans), dropped)
    return unsqueezed(ctx, part, [axis for axis, item in in_result.items() if item is None])


def _by_axis(index: list[Any]) -> dict[int, Any]:
    """Axes after the ellipsis count from the back, so that no rank is needed."""
    gap = index.index(...)
    return {place if place < gap else place - len(index): item for place, item in enumerate(index) if place != gap}


def _stop_after(ctx: OnnxContext, index: Int) -> Int:
    if isinstance(index, int):
        return index + 1 or PAST_END
    return ctx.op("Where", ctx.op("Equal", index, -1), PAST_END, ctx.op("Add", index, 1))
