"""Algebra that changes no bit of a result. Nothing is regrouped, and `1 / (1 / x)` is left alone.

a = Transpose(x, [1, 0])
b = Transpose(a, [1, 0])    ->    y = Identity(x)
y = Mul(b, 1)
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphdef.dtypes import DType
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rewrite.patch import Patch
from graphdef.rewrite.patterns import Pattern, const, one_of, op, rule
from graphdef.rules.facts import UnknownInt
from graphdef.shapes import Dim
from graphdef.tensors import Array

_RESHAPES = ("Reshape", "Squeeze", "ExpandDims")


def _all_are(number: int, name: str | None = "c") -> Pattern:
    def holds(array: Array) -> bool:
        elements = array if any(array.strides) or not array.size else array.flat[:1]
        return array.dtype.kind in "biufV" and bool((elements == number).all())

    return const(name, holds)


def _if_shape_stays(patch: Patch, x: Output, c: Array) -> Output | None:
    """The constant must not broadcast `x` to a larger shape."""
    shape = patch.shape(x).dims
    if c.ndim and (shape is None or len(shape) < c.ndim):
        return None
    return x if all(ours in (1, theirs) for ours, theirs in zip(c.shape[::-1], (shape or ())[::-1])) else None


@rule(
    one_of(
        op(("Mul", "RealDiv", "Div", "LogicalAnd"), "x", _all_are(1)),
        op("LogicalOr", "x", _all_are(0)),
        op(("Add", "AddV2", "Sub"), "x", _all_are(0), T=lambda dtype: dtype.is_integer),
    )
)
def neutral_element(patch: Patch, x: Output, c: Array) -> Output | None:
    return _if_shape_stays(patch, x, c)


@rule(op(("Add", "AddV2", "Sub", "BiasAdd"), "x", _all_are(0)))
def added_zero(patch: Patch, x: Output, c: Array) -> Output | None:
    """Exact but for the sign of a zero: -0.0 + 0.0 is 0.0."""
    return x if patch.node.op == "BiasAdd" else _if_shape_stays(patch, x, c)


@rule(one_of(*(op(name, op(name, "x")) for name in ("Neg", "LogicalNot", "Invert", "Conj"))))
def self_inverse(patch: Patch, x: Output) -> Output:
    return x


@rule(op((*_RESHAPES, "Slice", "Tile", "Pad", "PadV2", "MirrorPad", "BroadcastTo", "EnsureShape")))
def same_shape(patch: Patch) -> Output | None:
    """These do nothing if the shape stays as it is."""
    node = patch.node
    x = node.inputs[0]
    before, after = patch.shape(x), patch.shape(node.output())
    if node.op == "EnsureShape":
        return x if before == after else None
    if node.op == "Reshape":  # one unknown size follows from the others
        fits = before.dims is not None and before.dims.count(None) <= 1 and 0 not in before.dims
        return x if fits and before == after else None
    if before.is_fully_defined and before == after:
        return x
    neutral = {"Tile": 1, "Pad": 0, "PadV2": 0, "MirrorPad": 0}.get(node.op)
    amounts = None if neutral is None else patch.value(node.inputs[1])
    return x if amounts is not None and (amounts == neutral).all() else None


@rule(op("Reshape", op(_RESHAPES, name="inner"), "target"))
def reshape_of_reshape(patch: Patch, inner: Node, target: Output) -> Output | None:
    """For an empty tensor, a -1 beside a 0 is worked out from the sizes that are not 0. So those must not change."""
    before, between = (patch.shape(tensor).dims for tensor in (inner.inputs[0], inner.output()))
    sizes = patch.fact(target).elements()
    if inner.op == "Reshape" and not _are_alike_when_empty(before, between):
        listed = [] if sizes is None else list(sizes.flat)
        may_be_free = sum(size == -1 or (isinstance(size, UnknownInt) and size.of is None) for size in listed)
        may_be_zero = sum(isinstance(size, UnknownInt) or size == 0 for size in listed)
        if sizes is None or (may_be_free and may_be_zero > (-1 not in listed)):
            return None
    return patch.like(patch.node, inner.inputs[0], target)


def _are_alike_when_empty(before: tuple[Dim, ...] | None, after: tuple[Dim, ...] | None) -> bool:
    if before is None or 0 in before or None not in before:
        return before is not None and 0 not in before
    has_one_unknown = after is not None and before.count(None) == after.count(None) == 1
    return has_one_unknown and math.prod(filter(None, before)) == math.prod(filter(None, after or ()))


@rule(
    one_of(
        op("Squeeze", op(_RESHAPES, name="inner", only_use=True)),
        op("ExpandDims", op(_RESHAPES, name="inner", only_use=True), "_"),
    )
)
def chain_of_reshapes(patch: Patch, inner: Node) -> Output | None:
    sizes = patch.shape(patch.node.output()).dims
    if sizes is None or sizes.count(None) > 1 or 0 in sizes:
        return None
    target = patch.constant([size or -1 for size in sizes] or np.zeros(0, np.int32))
    return patch.add("Reshape", inner.inputs[0], target)


@rule(op("Transpose", op("Transpose", "x", const("first")), const("second")))
def transpose_of_transpose(patch: Patch, x: Output, first: Array, second: Array) -> Output | None:
    if first.shape != second.shape or not (_is_permutation(first) and _is_permutation(second)):
        return None
    order = first[second]
    return x if _is_identity(order) else patch.like(patch.node, x, patch.constant(order))


def _is_permutation(order: Array) -> bool:
    return order.ndim == 1 and _is_identity(np.sort(np.where(order < 0, order + order.size, order)))


def _is_identity(order: Array) -> bool:
    return np.array_equal(order, np.arange(order.size))


@rule(op("Transpose", "x", const(where=_is_identity)))
def idle_transpose(patch: Patch, x: Output) -> Output:
    return x


@rule(op("Cast", "x"))
def idle_cast(patch: Patch, x: Output) -> Output | None:
    return x if x.dtype is patch.node.output().dtype else None


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    if wide.is_floating and narrow.is_integer:
        return wide.name in ("float32", "float64") and 2 * narrow.size <= wide.size
    if wide.is_floating and narrow.is_floating:
        return wide.name in ("float32", "float64") and narrow.size < wide.size
    plain = wide.numpy.kind in "iuf" and narrow.numpy.kind in "biu" and not (wide.is_quantized or narrow.is_quantized)
    return plain and bool(np.can_cast(narrow.numpy, wide.numpy))


@rule(op("Cast", op("Cast", "x", name="inner", Truncate=False), Truncate=False))
def cast_of_cast(patch: Patch, x: Output, inner: Node) -> Output | None:
    source, middle, target = x.dtype, inner.output().dtype, patch.node.output().dtype
    if not _holds_exactly(middle, source):
        return None
    if target is source:
        return x
    # An integer out of range wraps when it is cast, and a float does not.
    is_alike = source.is_bool or source.is_floating == middle.is_floating
    return patch.like(patch.node, x) if is_alike and target.size >= 4 and not target.is_complex else None


@rule(one_of(op("AddN", "x"), op("ConcatV2", "x", "_"), op("Split", "_", "x", num_split=1)))
def list_of_one(patch: Patch, x: Output) -> Output:
    return x


@rule(op(("Sum", "Mean", "Prod", "Max", "Min", "All", "Any"), "x", const(where=lambda axes: not axes.size)))
def reduction_of_nothing(patch: Patch, x: Output) -> Output:
    return x


@rule(op(("Select", "SelectV2"), const("condition", lambda array: array.size == 1), "a", "b"))
def decided_select(patch: Patch, condition: Any, a: Output, b: Output) -> Output | None:
    chosen, other = (a, b) if condition.item() else (b, a)
    shape = patch.shape(chosen)
    stays = patch.node.op == "Select" or (shape.is_fully_defined and shape == patch.shape(other))
    return _if_shape_stays(patch, chosen, condition) if stays or patch.shape(other).rank == 0 else None


EXACT_RULES = [
    neutral_element,
    self_inverse,
    same_shape,
    reshape_of_reshape,
    chain_of_reshapes,
    transpose_of_transpose,
    idle_transpose,
    idle_cast,
    cast_of_cast,
    list_of_one,
    reduction_of_nothing,
    decided_select,
]
RULES = [*EXACT_RULES, added_zero]
