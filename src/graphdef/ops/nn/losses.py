"""Cross entropies, which give the loss and its gradient together."""

from __future__ import annotations

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops.array.indexing import count_up_to, size_along
from graphdef.rules import DecompositionContext, Fact, GradientContext, decomposition, gradient, kernel, shape
from graphdef.rules.dims import broadcast, require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@shape("SoftmaxCrossEntropyWithLogits")
def cross_entropy_shape(logits: Fact, labels: Fact) -> tuple[Shape, Shape]:
    both = broadcast(*(x.with_rank_at_most(2) or Shape.of_rank(2) for x in (logits, labels)))
    require(both.rank == 2, "the logits and the labels must broadcast to a matrix")
    return both[:1], both


@kernel("SoftmaxCrossEntropyWithLogits", widens=True)
def cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    logits, labels = np.broadcast_arrays(logits, labels)
    require(logits.ndim == 2, "the logits and the labels must broadcast to a matrix")
    logs = _log_softmax(logits)
    return (labels * -logs).sum(axis=1), np.exp(logs) - labels


@shape("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy_shape(logits: Fact, labels: Fact) -> tuple[Shape, Shape]:
    batch = same(logits.with_rank(2)[0], labels.with_rank(1)[0])
    return Shape([batch]), Shape([batch, logits.shape[1]])


@kernel("SparseSoftmaxCrossEntropyWithLogits", widens=True)
def sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "the logits must be a matrix, with a label a row")
    classes = logits.shape[1]
    require(classes, "there must be at least one class")
    require(((labels >= 0) & (labels < classes)).all(), f"a label is outside [0, {classes})")
    logs, chosen = _log_softmax(logits), (np.arange(len(labels)), labels)
    grad = np.exp(logs)
    grad[chosen] -= 1
    return -logs[chosen], grad


def _logits_gradient(logits: Output, ctx: GradientContext) -> Output:
    """As in TensorFlow, the second output is taken for the loss's slope. It is, if each row of labels sums to 1."""
    grad = ctx.add("ExpandDims", ctx.grad, -1) * ctx.node.output(1)
    if slope_grad := ctx.given[1]:
        shares = ctx.add("Softmax", logits)
        grad += (slope_grad - ctx.add("Sum", slope_grad * shares, -1, keep_dims=True)) * shares
    return grad


@gradient("SoftmaxCrossEntropyWithLogits")
def cross_entropy_gradient(logits: Output, labels: Output, *, ctx: GradientContext) -> tuple[Output, Output]:
    matrix = logits + ctx.zeros_like(labels)
    labels_grad = ctx.add("ExpandDims", -ctx.grad, -1) * ctx.add("LogSoftmax", matrix)
    if slope_grad := ctx.given[1]:
        labels_grad -= slope_grad
    return ctx.unbroadcast(_logits_gradient(matrix, ctx), logits), ctx.unbroadcast(labels_grad, labels)


@decomposition("SoftmaxCrossEntropyWithLogits", widens=True)
def cross_entropy_decomposed(logits: Output, labels: Output, *, ctx: DecompositionContext) -> tuple[Output, Output]:
    own, classes = ctx.shape(logits)[-1], ctx.shape(labels)[-1]
    if own == 1 and classes:  # they are broadcast along the classes
        logits = ctx.add("Tile", logits, [*[1] * (ctx.rank(logits) - 1), classes])
    elif own in (None, 1):
        logits = logits + ctx.add("ZerosLike", labels)
    logs = ctx.add("LogSoftmax", logits)
    return ctx.add("Sum", labels * -logs, 1), ctx.add("Exp", logs) - labels


@gradient("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy_gradient(logits: Output, labels: Output, *, ctx: GradientContext) -> Output:
    return _logits_gradient(logits, ctx)


@decomposition("SparseSoftmaxCrossEntropyWithLogits", widens=True)
def sparse_cross_entropy_decomposed(
    logits: Output, labels: Output, *, ctx: DecompositionContext
) -> tuple[Output, Output]:
    logs, labels = ctx.add("LogSoftmax", logits), ctx.cast(labels, dtypes.int64)
    is_label = ctx.add("Equal", ctx.add("ExpandDims", labels, 1), count_up_to(ctx, size_along(ctx, logits, 1)))
    return -ctx.add("GatherV2", logs, labels, 1, batch_dims=1), ctx.add("Exp", logs) - ctx.cast(is_label, logits.dtype)
