"""Nodes that work out sizes and positions, for the gradients of ops that move elements."""

from __future__ import annotations

from typing import Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.ir.output import Output
from graphdef.rules import GradientContext


def folded(ctx: GradientContext, tensor: Output) -> Output:
    """A constant in its place, if its value is known."""
    value = ctx.fact(tensor).value
    return tensor if value is None else ctx.constant(value, tensor.dtype)


def cast(ctx: GradientContext, tensor: Output, dtype: DType) -> Output:
    return tensor if tensor.dtype.base is dtype.base else ctx.add("Cast", tensor, DstT=dtype.base)


def _bound(ctx: GradientContext, at: Output | int) -> Output:
    if isinstance(at, int):
        return ctx.constant([at], dtypes.int32)
    return ctx.add("Reshape", cast(ctx, at, dtypes.int32), [1])


def entry(ctx: GradientContext, sizes: Output, at: Output | int) -> Output:
    """`sizes[at]`"""
    start = _bound(ctx, at)
    return folded(ctx, ctx.add("StridedSlice", sizes, start, start, [1], shrink_axis_mask=1))


def span(ctx: GradientContext, sizes: Output, start: Output | int, stop: Output | int | None = None) -> Output:
    """`sizes[start:stop]`"""
    bounds = _bound(ctx, start), _bound(ctx, 0 if stop is None else stop)
    return folded(ctx, ctx.add("StridedSlice", sizes, *bounds, [1], end_mask=int(stop is None)))


def packed(ctx: GradientContext, *items: Any, axis: int = 0) -> Output:
    return folded(ctx, ctx.add("Pack", list(items), axis=axis))


def joined(ctx: GradientContext, parts: list[Output], axis: Output | int = 0) -> Output:
    return parts[0] if len(parts) == 1 else ctx.add("ConcatV2", parts, axis)


def count_of(ctx: GradientContext, tensor: Output) -> Output:
    return folded(ctx, ctx.add("Size", tensor))


def row_count(ctx: GradientContext, tensor: Output) -> Output:
    return entry(ctx, ctx.sizes(tensor), 0)


def row_sizes(ctx: GradientContext, tensor: Output) -> Output:
    return span(ctx, ctx.sizes(tensor), 1)


def positions(ctx: GradientContext, tensor: Output) -> Output:
    """0, 1, 2 and so on, in the tensor's shape."""
    return ctx.reshape_like(ctx.add("Range", 0, count_of(ctx, tensor), 1), tensor)


def sum_of_all(ctx: GradientContext, tensor: Output) -> Output:
    return ctx.add("Sum", ctx.add("Reshape", tensor, [-1]), 0)


def to_last_writers(ctx: GradientContext, grad: Output, targets: Output) -> Output:
    """The gradient of rows that were written in turn to the rows `targets`. One that was overwritten gets zeros."""
    # A row that nothing wrote has a negative writer, and the sum drops it.
    writers = ctx.add("UnsortedSegmentMax", positions(ctx, targets), targets, row_count(ctx, grad))
    return ctx.add("UnsortedSegmentSum", grad, writers, count_of(ctx, targets))
