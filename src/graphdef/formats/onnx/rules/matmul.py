"""Products of matrices and vectors."""

from __future__ import annotations

import math
import string

from graphdef.formats.onnx.rules._terms import widened
from graphdef.ops.math.matmul import parse_equation
from graphdef.rules import OnnxContext, Value, onnx
from graphdef.rules.dims import supported
from graphdef.tensors import Array


@onnx("MatMul", ignores=("grad_a", "grad_b"))
def matmul_onnx(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, ctx: OnnxContext) -> Value:
    return batch_matmul_onnx(a, b, adj_x=transpose_a, adj_y=transpose_b, ctx=ctx)


def _flipped(ctx: OnnxContext, x: Value) -> Value:
    if x.shape.rank is None:
        return ctx.op("Einsum", x, equation="...ij->...ji")
    return ctx.transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@onnx("BatchMatMulV2", ignores=("grad_x", "grad_y"))
def batch_matmul_onnx(a: Value, b: Value, *, adj_x: bool, adj_y: bool, ctx: OnnxContext) -> Value:
    a, b = widened(ctx, a), widened(ctx, b)
    return ctx.op("MatMul", _flipped(ctx, a) if adj_x else a, _flipped(ctx, b) if adj_y else b)


def _dense_layer(ctx: OnnxContext, x: Value, weights: Array, of_x: str, of_weights: str, output: str) -> Value | None:
    """As a MatMul, whose weights ONNX Runtime packs ahead. None unless just the last axes of `x` are contracted."""
    rows = "".join(label for label in of_x if label not in of_weights)
    inner, columns = of_x[len(rows) :], output[len(rows) :]
    is_dense = of_x.startswith(rows) and output.startswith(rows) and sorted(inner + columns) == sorted(of_weights)
    if not is_dense or not weights.size or any(len(set(term)) < len(term) for term in (of_x, of_weights)):
        return None
    weights = weights.transpose([of_weights.index(label) for label in inner + columns])
    depth, kept = math.prod(weights.shape[: len(inner)]), [0] * len(rows)
    if x.shape.dims is None or x.shape.dims[len(rows) :] != weights.shape[: len(inner)]:  # it may broadcast
        return None
    flat = x if len(inner) == 1 else ctx.op("Reshape", x, [*kept, depth])
    product = ctx.op("MatMul", flat, weights.reshape(depth, -1))
    return product if len(columns) == 1 else ctx.op("Reshape", product, [*kept, *weights.shape[len(inner) :]])


def _unstretched(ctx: OnnxContext, x: Value, term: str, shared: set[str]) -> tuple[Value, str]:
    """Without the shared axes of size 1, which ONNX would take for the size of the result."""
    axes = [axis for axis, label in enumerate(term) if label in shared and x.shape[axis] == 1]
    rest = "".join(label for axis, label in enumerate(term) if axis not in axes)
    return ctx.op("Squeeze", x, axes) if axes else x, rest


@onnx("Einsum")
def einsum_onnx(inputs: list[Value], *, equation: str, ctx: OnnxContext) -> Value:
    """An ellipsis is spelt out where ranks are known, since in ONNX all must stand for equally many axes."""
    labels, output = parse_equation(equation, len(inputs))
    supported(len(set(output)) == len(output), "the output cannot repeat a label")
    inputs = [widened(ctx, x) for x in inputs]
    dotted = [(x, term) for x, term in zip(inputs, labels) if "." in term]
    if len(dotted) != 1 or dotted[0][0].shape.rank is not None:
        spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
        hidden = [x.rank - len(term) + 1 if "." in term else 0 for x, term in zip(inputs, labels)]
        most = max(hidden)
        labels = [term.replace(".", spare[most - count : most]) for term, count in zip(labels, hidden)]
        output = output.replace(".", spare[:most])
        weights = inputs[1].array if inputs[1:] else None
        if weights is not None and (product := _dense_layer(ctx, inputs[0], weights, labels[0], labels[1], output)):
            return product
        for own, other in ((0, 1), (1, 0)) if inputs[1:] else ():
            inputs[own], labels[own] = _unstretched(ctx, inputs[own], labels[own], set(spare) & set(labels[other]))
    return ctx.op("Einsum", *inputs, equation=f"{','.join(labels)}->{output}".replace(".", "..."))
