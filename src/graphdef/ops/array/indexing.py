"""Sizes and positions for decompositions. They are int64, which other runtimes count in."""

from __future__ import annotations

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.rules import DecompositionContext


def count_up_to(ctx: DecompositionContext, count: Output) -> Output:
    zero, one = (ctx.constant(number, dtypes.int64) for number in (0, 1))
    return ctx.add("Range", zero, ctx.cast(count, dtypes.int64), one)


def size_along(ctx: DecompositionContext, x: Output, axis: int) -> Output:
    """A scalar, which is a constant if the size is known."""
    if (size := ctx.shape(x)[axis]) is not None:
        return ctx.constant(size, dtypes.int64)
    index = axis if axis >= 0 else axis + ctx.rank(x)
    return ctx.add("GatherV2", ctx.sizes(x, dtypes.int64), index, 0)
