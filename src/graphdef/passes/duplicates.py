"""Merge equal nodes and equal constants.

a = Relu(x)
b = Relu(x)      ->    a = Relu(x)
y = Mul(a, b)          y = Mul(a, a)
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.proto import binary
from graphdef.rewrite.patterns import constant_value
from graphdef.rewrite.workspace import Workspace
from graphdef.tensors import Array

# Maximum and Minimum are not here: which NaN or zero they give depends on the order.
_COMMUTATIVE = frozenset({"AddV2", "Mul", "Equal", "NotEqual", "LogicalAnd", "LogicalOr"})
_SAMPLE = 64


def merge_duplicates(space: Workspace) -> None:
    graph = space.graph
    seen: dict[Hashable, list[Node]] = {}
    for node in graph.topological_order():
        if space.is_protected(node) or not node.num_outputs or (key := _key(space, node)) is None:
            continue
        candidates = seen.setdefault(key, [])
        twin = next((other for other in candidates if _is_twin(space, node, other)), None)
        if twin is None:
            candidates.append(node)
            continue
        for old, new in zip(node.outputs, twin.outputs):
            old._move_uses(new)
        space.hand_over(node, twin)
        graph.remove_node(node)


def _key(space: Workspace, node: Node) -> Hashable | None:
    """Cheap to work out, and equal for twins."""
    inputs = [(edge.src.id, edge.src_output) for edge in node.input_edges()]
    key = (node._op, *(sorted(inputs) if node._op in _COMMUTATIVE else inputs))
    waits = frozenset(node.control_inputs) if len(node.in_edges) > len(inputs) else frozenset()
    if node._op != "Const":
        return key, waits
    value = constant_value(node.output(), space)
    if value is None:
        return None
    sample = value.flat[: value.size : max(value.size // _SAMPLE, 1)]
    return waits, node.output().dtype, value.shape, tuple(sample) if value.dtype.hasobject else sample.tobytes()


def _is_twin(space: Workspace, node: Node, other: Node) -> bool:
    if node.device != other.device:
        return False
    if node.op == "Const":
        return _same_bits(constant_value(node.output(), space), constant_value(other.output(), space))
    # A constant Enter and a Switch only pass a value on, so two of a kind do no more than one.
    passes_on = node.op in ("Switch", "Enter") and node.attrs.get("is_constant", True)
    if not (space.is_pure(node) or (passes_on and not node.inputs[0].dtype.is_ref and _is_no_loop_switch(node))):
        return False
    return _settings(node) == _settings(other) and not any(tensor.dtype.is_handle for tensor in node.outputs)


def _is_no_loop_switch(node: Node) -> bool:
    return node.op not in kinds.SWITCH or node.input_node(1).op != "LoopCond"


def _settings(node: Node) -> dict[str, bytes]:
    values = ((name, node.attrs.raw(name)) for name in node.attrs if name not in ("_output_shapes", "_class"))
    return {name: binary.encode(value) for name, value in values if value is not None}


def _same_bits(first: Array, second: Array) -> bool:
    """0.0 is not -0.0, and a NaN is itself."""
    if not any(first.strides) and not any(second.strides):
        first, second = first.flat[:1], second.flat[:1]
    if first.dtype.hasobject:
        return bool(np.array_equal(first, second))
    return first.tobytes() == second.tobytes()
