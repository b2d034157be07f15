"""Constants with one equal row for each example, such as an RNN's first state, follow a new batch size.

h = Const(zeros [2, 32])    ->    h = Fill([Shape(x)[0], 32], 0)
"""

from __future__ import annotations

from typing import Any

from graphdef import tensors
from graphdef.inference.engine import Facts
from graphdef.ir import frames, kinds
from graphdef.ir.edge import Edge
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.traversal import is_back_edge

_HANDS_ON = kinds.ENTER | kinds.MERGE | kinds.SWITCH | {"Identity"}


def follow_batch(misfit: Node, facts: Facts, old_size: int, batched: Output) -> bool:
    """Give a node that does not fit the new batch size its constants in the size of `batched`, if it has any."""
    if "MatMul" in misfit.op or "Conv" in misfit.op:
        return False  # its constant is a weight, whatever it holds
    changed = False
    for edge in map(_first_edge, misfit.input_edges()):
        shape, value = facts.of(edge.tensor).shape, _only_value(edge.src, facts)
        is_batched = shape.is_fully_defined and len(shape) > 1 and shape[0] == old_size
        if value is not None and is_batched and not frames.gives_into_loop(edge.src):
            edge.dst.graph.update_edge(
                _filled(edge.src.name, batched, list(shape[1:]), value), 0, edge.dst, edge.dst_input
            )
            changed = True
    return changed


def _first_edge(edge: Edge) -> Edge:
    """Where a value sets out, before it is handed into a loop or a branch."""
    while edge.src.op in _HANDS_ON:
        edge = next(earlier for earlier in edge.src.input_edges() if not is_back_edge(earlier))
    return edge


def _only_value(node: Node, facts: Facts) -> Any:
    if node.op not in ("Const", "Fill") or node.control_inputs:
        return None
    value = facts.of(node.inputs[1] if node.op == "Fill" else node.output()).value
    is_uniform = value is not None and value.size and not value.dtype.hasobject and tensors.is_uniform(value)
    return value.flat[0] if value is not None and is_uniform else None


def _filled(name: str, batched: Output, row: list[int | None], value: Any) -> Node:
    graph, size = batched.graph, declared_shape(batched.node)[0]

    def add(op: str, *inputs: Any) -> Node:
        return graph.add_op(op, inputs, name=graph.unique_name(f"{name}/{op}"))

    sizes = [size, *row] if size else add("ConcatV2", [add("Slice", add("Shape", batched), [0], [1]), row], 0)
    return add("Fill", sizes, value)
