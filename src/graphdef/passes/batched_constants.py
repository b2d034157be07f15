"""Constants with one equal row for each example, such as an RNN's first state, follow a new batch size.

h = Const(zeros [2, 32])    ->    h = Fill([Shape(x)[0], 32], 0)
"""

from __future__ import annotations

from typing import Any

from graphdef import tensors
from graphdef.inference.engine import Facts
from graphdef.ir import frames, kinds
from graphdef.ir.edge import Edge
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.traversal import is_back_edge

_HANDS_ON = kinds.ENTER | kinds.MERGE | kinds.SWITCH | {"Identity"}  # in a loop, their shapes have been forgotten


def follow_batch(misfit: Node, facts: Facts, old_size: int, batched: Output) -> bool:
    """Where rows of the old batch size come to a node from constants, give those the size of `batched`."""
    pending, seen, changed = [misfit], {misfit}, False
    while pending:
        for edge in _row_edges(pending.pop()):
            shape, value = facts.of(edge.tensor).shape, _only_value(edge.src, facts)
            has_old_rows = shape.is_fully_defined and len(shape) > 1 and shape[0] == old_size
            if has_old_rows and value is not None and not frames.gives_into_loop(edge.src):
                rows = _filled(edge.src.name, batched, list(shape[1:]), value)
                rows.graph.update_edge(rows, 0, edge.dst, edge.dst_input)
                changed = True
            elif (has_old_rows or edge.src.op in _HANDS_ON) and edge.src not in seen:
                seen.add(edge.src)
                pending.append(edge.src)
    return changed


def _row_edges(node: Node) -> list[Edge]:
    """The second input of a layer is a weight, whatever it holds."""
    edges = [edge for edge in node.input_edges() if not is_back_edge(edge)]
    return edges[:1] if "MatMul" in node.op or "Conv" in node.op else edges


def free_element_shapes(graph: Graph, nodes: list[Node], old_sizes: set[int]) -> None:
    """Let the lists among some nodes, and in their functions, hold elements of any batch size."""
    functions = [f for f in graph.library.reachable(called_by(nodes), gradients=False) if not f.schema.attrs]
    for node in [*nodes, *(node for function in functions for node in function.body.op_nodes())]:
        side = node.ports.inputs if "TensorList" in node.op else None
        for slot in side.spans.get("element_shape", ()) if side else ():
            source = node.input_node(slot)
            sizes = source.attrs["value"] if source.op == "Const" else None
            if sizes is not None and sizes.ndim == 1 and 1 < len(sizes) < 64 and sizes[0] in old_sizes:
                replace_sizes(node, slot, [-1, *sizes[1:].tolist()])


def replace_sizes(node: Node, slot: int, sizes: list[int]) -> Node:
    """In a new constant: the old one may be shared."""
    graph, old = node.graph, node.input_edge(slot).tensor
    constant = graph.constant(sizes, old.dtype, name=graph.unique_name(f"{node.name}/new_shape")).node
    for source in old.node.control_inputs if old.node.op == "Const" else [old.node]:
        graph.add_control_edge(source, constant)
    graph.update_edge(constant, 0, node, slot)
    return constant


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
