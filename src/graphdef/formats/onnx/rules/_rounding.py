"""Rounding as C does it, in ONNX, whose own Round takes halves to the even side."""

from __future__ import annotations

from graphdef.rules import OnnxContext, Value


def rounded_half_away(x: Value, ctx: OnnxContext) -> Value:
    size = ctx.op("Abs", x)
    whole = ctx.op("Floor", size)
    carry = ctx.cast(ctx.op("GreaterOrEqual", ctx.op("Sub", size, whole), 0.5), x.dtype)
    return ctx.op("Mul", ctx.op("Add", whole, carry), ctx.op("Sign", x))
