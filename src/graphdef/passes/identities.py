"""Remove identities, no-ops and control edges that say nothing. Those that alter a gradient stay.

a = Identity(x)
n = NoOp(^a)       ->    y = Relu(x)
y = Relu(a, ^n)
"""

from __future__ import annotations

from graphdef.ir import kinds
from graphdef.ir.custom_gradients import alters_gradient
from graphdef.ir.edge import Edge
from graphdef.ir.editing import bypass_obstacle
from graphdef.ir.node import Node
from graphdef.ir.output import Output, move_uses
from graphdef.ir.traversal import is_back_edge
from graphdef.passes.strip_training import idle_dropout
from graphdef.rewrite.driver import run_rules
from graphdef.rewrite.patch import Patch
from graphdef.rewrite.patterns import op, rule
from graphdef.rewrite.workspace import Workspace

_IDENTITIES = ("Identity", "Snapshot", "GuaranteeConst", "DeepCopy")
_MAX_FAN_FOR_SEARCH = 64


@rule(op(_IDENTITIES, "x"))
def identity(patch: Patch, x: Output) -> Output | None:
    return None if alters_gradient(patch.node) else x


def remove_identities(space: Workspace) -> None:
    _remove_redundant_control_edges(space)
    run_rules(space, [identity, idle_dropout])
    for node in space.graph.select(op=("Identity", "IdentityN", "NoOp")):
        if node.is_alive and not space.is_protected(node) and not alters_gradient(node):
            _bypass_if_cheap(space, node)
    for node in space.graph.select(op="Identity"):
        if space.is_protected(node) and not alters_gradient(node):
            _give_name_to_producer(space, node)


def _remove_redundant_control_edges(space: Workspace) -> None:
    graph, conditions = space.graph, space.conditions
    for node in graph.topological_order():
        waits = [edge for edge in node.in_edges if edge.is_control and edge.src.is_op] if node.is_alive else []
        if not waits:
            continue
        # A Merge runs on one of its inputs, so none of them implies anything.
        is_lax = node.op in kinds.MERGE or node.op == "ControlTrigger"
        kept: list[Edge] = [] if is_lax else [edge for edge in node.in_edges if not edge.is_control]
        have, sources = conditions.of_edges(kept), {edge.src for edge in kept}
        earlier = _inputs_of(sources | {edge.src for edge in waits}) if not is_lax else set()
        for edge in waits:
            if edge.src in sources or edge.src in earlier or have.implies(conditions.of(edge.src)):
                graph.remove_edge(edge)
            elif not is_lax:
                sources.add(edge.src)
                have = have._replace(guards=have.guards | conditions.of(edge.src).guards)
        space.remove_unused(edge.src for edge in waits)


def _inputs_of(nodes: set[Node]) -> set[Node]:
    """Some of what must have run, and been live, for `nodes` to run in the same frame."""
    passes_all_on = [n for n in nodes if n.op not in kinds.CONTROL_FLOW and len(n.in_edges) <= _MAX_FAN_FOR_SEARCH]
    return {edge.src for node in passes_all_on for edge in node.in_edges if not is_back_edge(edge)}


def _bypass_if_cheap(space: Workspace, node: Node) -> None:
    """Handing on control edges multiplies them."""
    graph, sources = space.graph, [edge.src for edge in node.in_edges]
    if any(edge.tensor.dtype.is_ref for edge in node.in_edges if not edge.is_control):
        return
    if node.op == "IdentityN":
        # Its outputs need not wait for each other unless one of its inputs could hold the others back.
        whole = space.conditions.of(node)
        for old, new in zip(node.outputs, node.inputs):
            if space.conditions.of(new.node, new.index).implies(whole):
                move_uses(old, new)
        space.remove_unused([node])
        return
    waits, followers = len(node.control_inputs), sum(edge.dst.is_op for edge in node.out_edges)
    reaches_a_result = any(edge.dst.op == kinds.RESULT for edge in node.out_edges)
    is_lax = any(edge.dst.op in kinds.MERGE or edge.dst.op == "ControlTrigger" for edge in node.out_edges)
    if waits * followers <= waits + followers and not (reaches_a_result or is_lax or bypass_obstacle(node)):
        graph.bypass(node)
        space.remove_unused(sources)


def _give_name_to_producer(space: Workspace, node: Node) -> None:
    """An output needs a name, not a node of its own."""
    graph, (x,), name = space.graph, node.inputs, node.name
    if graph.function or x.index or x.dtype.is_ref or node.control_inputs or space.is_protected(x.node):
        return
    if space.is_pure(x.node) and x.node.num_outputs == 1 and not bypass_obstacle(node):
        graph.bypass(node)
        graph.rename(x.node, name)
