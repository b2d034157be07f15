"""Activations, and the ops that compute their gradients."""

from __future__ import annotations

from graphdef.rules import OnnxContext, Value, onnx


@onnx("Relu", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign")
def activation_onnx(x: Value, *, alpha: float | None = None, ctx: OnnxContext) -> Value:
    return ctx.elementwise(ctx.node.op, x, alpha=alpha)


@onnx("Relu6")
def relu6_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    return ctx.elementwise("Clip", x, 0.0, 6.0)


@onnx("Softmax", "LogSoftmax")
def softmax_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    (stored,), order = ctx.aligned([x])
    return ctx.restored(ctx.op(ctx.node.op, stored, axis=order[-1] if order else -1), order)
