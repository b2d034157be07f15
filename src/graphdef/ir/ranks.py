"""Telling quickly whether one node comes from another, in a graph that is being edited."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from graphdef.ir import kinds

if TYPE_CHECKING:
    from graphdef.ir.edge import Edge
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node

_NEARBY = 100


class Ranks:
    """A number for each node that never falls along an edge, bar those that close loops. Ties keep edits local."""

    def __init__(self, graph: Graph) -> None:
        from graphdef.ir.traversal import sort_and_find_cycles

        order, cycles = sort_and_find_cycles(graph)
        self._ranks = {node: rank for rank, node in enumerate(order)}
        for cycle in cycles:
            self._ranks.update(dict.fromkeys(cycle, self._ranks[cycle[0]]))

    def of(self, node: Node) -> int:
        return self._ranks.get(node, 0)

    def note(self, edge: Edge) -> None:
        rank, pending = self.of(edge.src), [edge]
        while pending:
            edge = pending.pop()
            if self.of(edge.dst) < rank and edge.src._op not in kinds.NEXT_ITERATION:
                self._ranks[edge.dst] = rank
                pending += edge.dst.out_edges


def sources_among(candidates: Collection[Node], node: Node, origin: Node) -> list[Node]:
    """Those of `candidates`, which all follow `origin`, that `node` is or comes from."""
    graph, seen, pending, lowest = node.graph, {node}, [node], None
    while pending and candidates:
        if lowest is None and len(seen) > _NEARBY:  # most searches end sooner, and their graphs need no ranks
            graph._ranks = graph._ranks or Ranks(graph)
            lowest = min(map(graph._ranks.of, candidates))
        for edge in pending.pop().in_edges:
            source = edge.src
            is_too_early = lowest is not None and graph._ranks is not None and graph._ranks.of(source) < lowest
            if (
                source not in seen
                and source is not origin
                and source._op not in kinds.NEXT_ITERATION
                and not is_too_early
            ):
                seen.add(source)
                pending.append(source)
    return [candidate for candidate in candidates if candidate in seen]
