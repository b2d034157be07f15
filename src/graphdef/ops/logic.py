"""Comparisons, logical and bitwise ops, and selection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops._slopes import (
    to_operands,
    where_else_zero,
)
from graphdef.ops._terms import Term, terms
from graphdef.rules import Fact, GradientContext, OnnxContext, Value, gradient, kernel, onnx, shape
from graphdef.rules.dims import broadcast, require, same
from graphdef.rules.lowering import supported
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

_NUMPY_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


@shape(*_NUMPY_FUNCTIONS, "LeftShift", "RightShift")
def binary_shape(x: Fact, y: Fact) -> Shape:
    return broadcast(x.shape, y.shape)


def _register(op: str, function: Callable[[Array, Array], Array]) -> None:
    kernel(op)(lambda x, y: function(x, y))


_ONNX_NAMES = {"LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual", "LogicalAnd": "And", "LogicalOr": "Or"}


@onnx(*_NUMPY_FUNCTIONS)
def binary_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    x, y = terms(ctx, *inputs)
    return x.apply(_ONNX_NAMES.get(ctx.node.op, ctx.node.op), y).value


for _op, _function in _NUMPY_FUNCTIONS.items():
    _register(_op, _function)


def _clashes(first: Any, second: Any) -> list[tuple[int | None, int | None]]:
    """The pairs of sizes that are not sure to broadcast."""
    return [(a, b) for a, b in zip(first[::-1], second[::-1]) if 1 not in (a, b) and (a != b or a is None)]


@shape("Equal", "NotEqual")
def equal_shape(x: Fact, y: Fact, *, incompatible_shape_error: bool) -> Shape:
    if incompatible_shape_error or x.rank is None or y.rank is None:
        return broadcast(x.shape, y.shape)
    if clashes := _clashes(x.shape.dims, y.shape.dims):
        return UNKNOWN if all(None in pair for pair in clashes) else SCALAR
    return broadcast(x.shape, y.shape)


@kernel("Equal")
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    return np.equal(x, y) if incompatible_shape_error or not _clashes(x.shape, y.shape) else np.array(False)


@kernel("NotEqual")
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    return np.not_equal(x, y) if incompatible_shape_error or not _clashes(x.shape, y.shape) else np.array(True)


@onnx("Equal", "NotEqual")
def equal_onnx(x: Value, y: Value, *, incompatible_shape_error: bool, ctx: OnnxContext) -> Value:
    supported(x.dtype is not dtypes.string, "strings cannot be compared")
    if not incompatible_shape_error and x.shape.rank != 0 and y.shape.rank != 0:
        clashes = _clashes(x.shape.dims, y.shape.dims) if x.rank and y.rank else []
        if any(None not in pair for pair in clashes):
            return ctx.constant(ctx.node.op == "NotEqual")
        supported(not clashes, "with incompatible_shape_error=false the sizes must be known")
    first, second = terms(ctx, x, y)
    return (first.equals(second) if ctx.node.op == "Equal" else ~first.equals(second)).value


@shape("ApproximateEqual")
def approximate_equal_shape(x: Fact, y: Fact) -> Shape:
    return x.shape.merge(y.shape)


@kernel("ApproximateEqual")
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    require(x.shape == y.shape, "both inputs must have the same shape")
    return np.abs(x - y) <= tolerance


@onnx("ApproximateEqual")
def approximate_equal_onnx(x: Value, y: Value, *, tolerance: float, ctx: OnnxContext) -> Value:
    supported(x.dtype.is_floating, "the inputs must be floats")
    first, second = terms(ctx, x, y)
    return abs(first - second).apply("LessOrEqual", tolerance).value


@shape("LogicalNot", "Invert", "PopulationCount")
def unary_shape(x: Fact) -> Fact | Shape:
    return x.alike()


@kernel("LogicalNot", "Invert")
def invert(x: Array) -> Array:
    return ~x


@onnx("LogicalNot", "Invert")
def invert_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    return ctx.elementwise("Not" if x.dtype.is_bool else "BitwiseNot", x)


@kernel("PopulationCount")
def population_count(x: Array) -> Array:
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


def _unsigned(x: Term) -> Term:
    return x.cast(dtypes.as_dtype(f"uint{8 * x.value.dtype.size}"))


@onnx("PopulationCount")
def population_count_onnx(x: Value, *, ctx: OnnxContext) -> Value:
    """Neighbouring fields of bits are added, until one field is left."""
    counts, width = _unsigned(Term(ctx, x)), 8 * x.dtype.size
    for field in (1 << step for step in range(width.bit_length() - 1)):
        mask = (2**width - 1) // (2**field + 1)
        upper = counts.apply("BitShift", field, direction="RIGHT")
        counts = counts.apply("BitwiseAnd", mask) + upper.apply("BitwiseAnd", mask)
    return counts.value


def _shift_within_width(shift: Array) -> Array:
    return np.clip(shift, 0, 8 * shift.itemsize - 1)


@kernel("LeftShift")
def left_shift(x: Array, shift: Array) -> Array:
    return np.left_shift(x, _shift_within_width(shift))


@kernel("RightShift")
def right_shift(x: Array, shift: Array) -> Array:
    return np.right_shift(x, _shift_within_width(shift))


@onnx("LeftShift", "RightShift")
def shift_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    """ONNX shifts only unsigned types, so a negative number is inverted before and after it is shifted right."""
    x, shift = terms(ctx, *inputs)
    dtype = x.value.dtype
    most = 8 * dtype.size - 1
    shift = _unsigned((shift < 0).choose(0, (shift > most).choose(most, shift)))
    if ctx.node.op == "LeftShift":
        return _unsigned(x).apply("BitShift", shift, direction="LEFT").value
    sign = _unsigned(0 - (x < 0).cast(dtype))
    shifted = _unsigned(x).apply("BitwiseXor", sign).apply("BitShift", shift, direction="RIGHT")
    return shifted.apply("BitwiseXor", sign).value


@shape("Select")
def select_shape(condition: Fact, x: Fact, y: Fact) -> Fact:
    result = x.shape.merge(y.shape)
    if condition.rank == 1 and result:
        require(result.rank, "a vector cannot choose between scalars")
        result = Shape([same(condition.shape[0], result[0])]) + result[1:]
    elif condition.rank not in (None, 0, 1):
        result = result.merge(condition.shape)
    return Fact(result, handle=x.join(y).handle)


@kernel("Select")
def select(condition: Array, x: Any, y: Any) -> Any:
    require(x.shape == y.shape, "both choices must have the same shape")
    if condition.ndim == 0:
        return x if condition else y
    require(condition.shape in (x.shape, x.shape[:1]), "the condition must match the choices, or their first axis")
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@onnx("Select")
def select_onnx(condition: Value, x: Value, y: Value, *, ctx: OnnxContext) -> Value:
    rank = ctx.result_shape().rank
    if condition.shape.rank == 1 and rank is not None:
        if rank > 1:
            column = ctx.op("Unsqueeze", condition, list(range(1, rank)))
            condition = replace(column, shape=condition.shape + Shape([1] * (rank - 1)))
    elif condition.shape.rank in (None, 1):
        sizes = ctx.op("Shape", condition)
        missing = ctx.op("Sub", ctx.op("Shape", ctx.op("Shape", x)), ctx.op("Shape", sizes))
        sizes = ctx.op("Concat", sizes, ctx.op("Expand", [1], missing), axis=0)
        condition = ctx.op("Reshape", condition, sizes, allowzero=1)
    return select_v2_onnx(condition, x, y, ctx=ctx)


@gradient("Select")
def select_gradient(condition: Output, x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    zeros = ctx.zeros_like(ctx.grad)
    return None, ctx.add("Select", condition, ctx.grad, zeros), ctx.add("Select", condition, zeros, ctx.grad)


@shape("SelectV2")
def select_v2_shape(condition: Fact, x: Fact, y: Fact) -> Fact:
    return Fact(broadcast(condition.shape, broadcast(x.shape, y.shape)), handle=x.join(y).handle)


@kernel("SelectV2", carries=("t", "e"))
def select_v2(condition: Array, x: Any, y: Any) -> Any:
    if condition.ndim == 0 and x.shape == y.shape:
        return x if condition else y
    return np.where(condition, x, y)


@onnx("SelectV2")
def select_v2_onnx(*inputs: Value, ctx: OnnxContext) -> Value:
    condition, x, y = terms(ctx, *inputs)
    return condition.choose(x, y).value


@gradient("SelectV2")
def select_v2_gradient(condition: Output, x: Output, y: Output, *, ctx: GradientContext) -> tuple[Output | None, ...]:
    return to_operands(ctx, *where_else_zero(ctx, condition, ctx.grad))
