"""Variables, tables and other state that lives from one run to the next."""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.ir import kinds
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node

ResourceId = tuple[str, str]


def resource_id(node: Node) -> ResourceId:
    """Nodes with equal ids stand for the same variable or table."""
    return str(node.attrs.get("container") or ""), str(node.attrs.get("shared_name") or node.name)


def holds_state(node: Node) -> bool:
    """Whether it is a variable, a table or some other resource."""
    if node.op in kinds.TABLE:
        return True
    if node.num_inputs or node.op in kinds.PLACEHOLDER or node.op == kinds.ARGUMENT:
        return False
    return any(tensor.dtype.is_handle or tensor.dtype.is_ref for tensor in node.outputs)


def bodies_with_variables(graph: Graph) -> list[Graph]:
    """The functions in use that have variable nodes of their own, each before those that call it."""
    library = graph.library
    functions = library.reachable(called_by(graph.op_nodes()), gradients=False)
    found = [function for function in functions if not function.callees.isdisjoint(kinds.VARIABLE)]
    found.sort(key=lambda function: len(library.reachable([function.name], gradients=False)))
    return [function.body for function in found]


def resources_of(nodes: Iterable[Node]) -> set[ResourceId]:
    """The state among some nodes. A function that they call may reach more by name, with no edge to show for it."""
    nodes = list(nodes)
    for function in nodes[0].graph.library.reachable(called_by(nodes), gradients=False) if nodes else ():
        if not function.schema.attrs and not function.callees.isdisjoint(kinds.TABLE | kinds.VARIABLE):
            nodes += function.body.op_nodes()
    return {resource_id(node) for node in nodes if holds_state(node)}


def is_seed_state(node: Node) -> bool:
    """Whether it is the variable that a Keras 3 layer moves on at each draw."""
    return node.op == "VarHandleOp" and "seed_generator" in resource_id(node)[1]
