"""From NodeDefs to nodes and edges."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ir.edge import Edge, pack
from graphdef.ir.names import CONTROL_SLOT, parse_input
from graphdef.ir.node import Node
from graphdef.proto import NodeDef

if TYPE_CHECKING:
    from graphdef.ir.graph import Graph


@contextmanager
def paused_collector() -> Iterator[None]:
    """Making many linked objects sets off full collections that find nothing and take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def add_nodes(graph: Graph, protos: Iterable[NodeDef]) -> list[Node]:
    """Make a node for each NodeDef, which it keeps. Nothing is wired yet."""
    nodes, by_name = graph._nodes, graph._by_name
    ops: dict[str, str] = {}  # one string for each op, not for each node
    added = []
    for proto in protos:
        name, op = proto.name, proto.op
        if name in by_name:
            raise InvalidArgumentError(f"Two nodes are named {quoted(name)}; a node's name must be unique")
        node = by_name[name] = Node(graph, len(nodes), name, ops.setdefault(op, op), proto, proto)
        nodes.append(node)
        added.append(node)
    return added


def wire(graph: Graph, nodes: Iterable[Node], inputs: Iterable[Sequence[str]]) -> None:
    """Give the nodes of a graph that has no edges yet their `inputs`, spelled as in a GraphDef."""
    edges, find = graph._edges, graph._by_name.get
    out_edges: list[list[Edge]] = [[] for _ in graph._nodes]
    for node, texts in zip(nodes, inputs):
        in_edges = []
        next_slot = 0
        for text in texts:
            src, output, slot = find(text), 0, next_slot
            if src is None or ":" in text or "^" in text:
                name, output = parse_input(text)
                src = find(name)
            if output == CONTROL_SLOT:
                slot = CONTROL_SLOT
            else:
                next_slot += 1
            if src is None:
                node._dangling += ((slot, text),)
                graph._awaited.setdefault(name, []).append(node)
                continue
            edge = Edge(len(edges), src, output, node, slot)
            edges.append(edge)
            in_edges.append(edge)
            out_edges[src.id].append(edge)
        node.in_edges = pack(in_edges)
    _tie_loose_ends(graph, out_edges)
    graph._num_edges = len(edges)


def _tie_loose_ends(graph: Graph, out_edges: list[list[Edge]]) -> None:
    edges, source, sink = graph._edges, graph.source, graph.sink
    from_source, to_sink = list(source.out_edges), list(sink.in_edges)
    for node in graph._by_name.values():
        if not node.in_edges:
            edge = Edge(len(edges), source, CONTROL_SLOT, node, CONTROL_SLOT)
            edges.append(edge)
            from_source.append(edge)
            node.in_edges = (edge,)
        outgoing = out_edges[node.id]
        if not outgoing:
            edge = Edge(len(edges), node, CONTROL_SLOT, sink, CONTROL_SLOT)
            edges.append(edge)
            to_sink.append(edge)
            outgoing.append(edge)
        node.out_edges = pack(outgoing)
    source.out_edges, sink.in_edges = pack(from_source), pack(to_sink)
