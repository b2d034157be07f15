"""Gradients of a TensorFlow 1 cond: that of a Merge is a Switch, and that of a Switch a Merge."""

from __future__ import annotations

from graphdef.autodiff.context import Context
from graphdef.ir.output import Output


def switch_gradient(ctx: Context) -> list[Output | None]:
    """A branch that gives no gradient must give zeros when it is taken."""
    like = next(filter(None, ctx.given))
    grads = [grad or ctx.zeros_for(tensor, like) for grad, tensor in zip(ctx.given, ctx.node.outputs)]
    return [ctx.add("Merge", grads), None]


def merge_gradient(ctx: Context) -> list[Output | None]:
    chosen = ctx.node.output(1)
    return [
        ctx.add_all("Switch", ctx.grad, ctx.add("Equal", chosen, slot))[1] if is_wanted else None
        for slot, is_wanted in enumerate(ctx.wanted)
    ]
