"""Walks over a graph. They are deterministic, leave out the source and the sink, and do not recurse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from graphdef.errors import InvalidArgumentError, listed
from graphdef.ir import kinds
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.output import Output

if TYPE_CHECKING:
    from graphdef.ir.edge import Edge
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node

    EdgeFilter = Callable[[Edge], bool]
    Start = Node | Output | Iterable[Node | Output]


def is_back_edge(edge: Edge) -> bool:
    """Whether it closes a TensorFlow 1 loop, the one cycle that a graph may have."""
    return edge.src._op in kinds.NEXT_ITERATION and edge.dst._op in kinds.MERGE and not edge.is_control


def ancestors(graph: Graph, start: Start, *, follow: EdgeFilter | None = None) -> list[Node]:
    """`start` and all that it depends on, in id order. Only edges that pass `follow` are crossed."""
    return _reach(graph, start, attrgetter("in_edges"), attrgetter("src"), follow)


def descendants(graph: Graph, start: Start, *, follow: EdgeFilter | None = None) -> list[Node]:
    """`start` and all that depends on it, in id order. Only edges that pass `follow` are crossed."""
    return _reach(graph, start, attrgetter("out_edges"), attrgetter("dst"), follow)


def needed_nodes(graph: Graph, wanted: Iterable[Output | Node], given: Iterable[Output]) -> list[Node]:
    """The nodes that must run for `wanted`, when the tensors `given` come from outside."""
    cut = {(tensor.node, tensor.index) for tensor in given}
    cut |= {(node, CONTROL_SLOT) for node, _ in cut if node.num_outputs == 1}
    start = [item for item in wanted if not isinstance(item, Output) or (item.node, item.index) not in cut]
    return graph.ancestors(start, follow=lambda edge: (edge.src, edge.src_output) not in cut)


def _reach(
    graph: Graph,
    start: Start,
    edges_of: Callable[[Node], Iterable[Edge]],
    far_end: Callable[[Edge], Node],
    follow: EdgeFilter | None,
) -> list[Node]:
    items = start if isinstance(start, Iterable) else [start]
    pending = [item.node if isinstance(item, Output) else item for item in items]
    for node in pending:
        graph.check_node(node)
    seen = set(pending)
    while pending:
        for edge in edges_of(pending.pop()):
            node = far_end(edge)
            if node not in seen and (follow is None or follow(edge)):
                seen.add(node)
                pending.append(node)
    return sorted(seen - {graph.source, graph.sink}, key=attrgetter("id"))


def topological_order(graph: Graph, nodes: Iterable[Node] | None = None) -> list[Node]:
    """The nodes, each after its inputs, bar the back edges of loops. An order that is already right is kept."""
    nodes = None if nodes is None else list(nodes)
    for node in nodes or ():
        graph._check_op_node(node, "sorted")
    order, cycles = sort_and_find_cycles(graph, nodes)
    if cycles:
        raise InvalidArgumentError(f"The graph has a cycle through {listed(node.name for node in cycles[0])}")
    return order


_OUTSIDE, _NEW = 0, -1
_States = list[int] | dict[int, int]


def sort_and_find_cycles(graph: Graph, nodes: Iterable[Node] | None = None) -> tuple[list[Node], list[list[Node]]]:
    """The best order there is, and each group of nodes that lie on illegal cycles. This is Tarjan's algorithm."""
    nodes = list(graph.op_nodes() if nodes is None else nodes)
    # For each id: outside (or done), new, or the lowest depth on the stack that the node is known to reach.
    is_small_part = len(nodes) < graph.num_node_ids // 64
    state: _States = defaultdict(int) if is_small_part else [_OUTSIDE] * graph.num_node_ids
    for node in nodes:
        state[node.id] = _NEW
    order: list[Node] = []
    cycles: list[list[Node]] = []
    for root in nodes:
        if state[root.id] == _OUTSIDE:
            continue
        for edge in root.in_edges:
            if state[edge.src.id] != _OUTSIDE:
                _search(root, state, order, cycles)
                break
        else:
            state[root.id] = _OUTSIDE
            order.append(root)
    return order, cycles


def _search(root: Node, state: _States, order: list[Node], cycles: list[list[Node]]) -> None:
    stack = [root]
    state[root.id] = 1
    path: list[tuple[Node, int, Iterator[Edge]]] = [(root, 1, iter(root.in_edges))]
    while path:
        node, depth, edges = path[-1]
        for edge in edges:
            src = edge.src
            if state[src.id] == _OUTSIDE or is_back_edge(edge):
                continue
            if state[src.id] == _NEW:
                stack.append(src)
                state[src.id] = len(stack)
                path.append((src, len(stack), iter(src.in_edges)))
                break
            state[node.id] = min(state[node.id], state[src.id])
        else:
            path.pop()
            if state[node.id] < depth:
                parent = path[-1][0]
                state[parent.id] = min(state[parent.id], state[node.id])
                continue
            group = sorted(stack[depth - 1 :], key=attrgetter("id"))
            del stack[depth - 1 :]
            for member in group:
                state[member.id] = _OUTSIDE
            order += group
            if len(group) > 1 or any(edge.src is node for edge in node.in_edges):
                cycles.append(group)
