"""Merge equal nodes and equal constants.

a = Relu(x)
b = Relu(x)      ->    a = Relu(x)
y = Mul(a, b)          y = Mul(a, a)
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from graphdef import tensors
from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.ir.output import move_uses
from graphdef.ir.traits import COMMUTATIVE
from graphdef.proto import binary
from graphdef.rewrite.patterns import constant_value
from graphdef.rewrite.workspace import Workspace
from graphdef.tensors import Array

# Maximum and Minimum are not here: which NaN or zero they give depends on the order.
_SAMPLE = 64


def merge_duplicates(space: Workspace) -> None:
    graph = space.graph
    unrivalled: dict[Hashable, Node | None] = {}  # most nodes have an outline of their own, and need no closer look
    seen: dict[Hashable, Node] = {}
    for node in graph.topological_order():
        if space.is_protected(node) or not node.num_outputs or (outline := _outline(space, node)) is None:
            continue
        if (first := unrivalled.setdefault(outline, node)) is node or not _can_merge(space, node):
            continue
        if first is not None:
            unrivalled[outline], seen[outline, _details(space, first)] = None, first
        if (twin := seen.setdefault((outline, _details(space, node)), node)) is not node:
            for old, new in zip(node.outputs, twin.outputs):
                move_uses(old, new)
            space.hand_over(node, twin)
            graph.remove_node(node)


def _outline(space: Workspace, node: Node) -> Hashable | None:
    """Cheap to work out, and equal for twins."""
    inputs = [(edge.src.id, edge.src_output) for edge in node.input_edges()]
    key = (node.op, *(sorted(inputs) if node.op in COMMUTATIVE else inputs))
    waits = frozenset(node.control_inputs) if len(node.in_edges) > len(inputs) else frozenset()
    if node.op != "Const":
        return key, waits
    value = constant_value(node.output(), space)
    if value is None:
        return None
    sample = value.flat[: value.size : max(value.size // _SAMPLE, 1)]
    return waits, node.output().dtype, value.shape, _bits(sample)


def _can_merge(space: Workspace, node: Node) -> bool:
    # A constant Enter and a Switch only pass a value on, so two of a kind do no more than one.
    passes_on = node.op in ("Switch", "Enter") and node.attrs.get("is_constant", True)
    is_plain = space.is_pure(node) or (passes_on and not node.inputs[0].dtype.is_ref and _is_no_loop_switch(node))
    return is_plain and not any(tensor.dtype.is_handle for tensor in node.outputs)


def _is_no_loop_switch(node: Node) -> bool:
    return node.op not in kinds.SWITCH or node.input_node(1).op != "LoopCond"


def _details(space: Workspace, node: Node) -> Hashable:
    """With the outline, equal for twins alone."""
    if node.op == "Const":
        value = constant_value(node.output(), space)
        is_uniform = not any(value.strides) or (not value.dtype.hasobject and tensors.is_uniform(value))
        return node.device, _bits(value.flat[:1] if is_uniform else value)
    values = ((name, node.attrs.raw(name)) for name in node.attrs if name not in ("_output_shapes", "_class"))
    return node.device, *((name, binary.encode(value)) for name, value in values if value is not None)


def _bits(array: Array) -> Hashable:
    """0.0 is not -0.0, and a NaN is itself."""
    if array.dtype.hasobject:
        return tuple(array.flat)
    return array.tobytes() if array.size <= _SAMPLE else hashlib.sha256(array.tobytes()).digest()
