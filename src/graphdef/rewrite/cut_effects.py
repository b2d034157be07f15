"""Let a cut take with it the checks and the writes of the part that is cut off.

image = DecodePng(file)
check = Assert(Shape(image))                 padded = Placeholder()
padded = Pad(image)                    ->    y = Conv2D(padded)
y = Conv2D(padded, ^check)
"""

from __future__ import annotations

from collections.abc import Collection

from graphdef.ir import kinds
from graphdef.ir.edge import Edge
from graphdef.ir.effects import changes_state
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.resources import holds_state, resources_of


def drop_effects_before(graph: Graph, cuts: Collection[Output], outputs: Collection[Output]) -> None:
    """Nothing waits any more for what is computed from the part cut off, unless it writes state that the rest reads."""

    def flows(edge: Edge) -> bool:
        return _decides_whether_it_runs(edge.src) if edge.is_control else edge.tensor not in cuts

    needed = set(graph.ancestors([tensor for tensor in outputs if tensor not in cuts], follow=flows))
    before = graph.ancestors(cuts, follow=lambda edge: not edge.is_control)
    roots = [n for n in before if n not in needed and (holds_state(n) or (n.op != "Const" and not n.num_inputs))]
    cut_off = set(graph.descendants(roots, follow=flows)) - needed
    read = resources_of(needed)
    writers = [
        n for n in cut_off if changes_state([n]) and not read.isdisjoint(resources_of(graph.ancestors(n, follow=flows)))
    ]
    cut_off.difference_update(graph.ancestors(writers))
    for node in graph.topological_order(cut_off):
        others = [source for source in node.control_inputs if source not in cut_off]
        for edge in node.out_edges:
            if edge.is_control and edge.dst.is_op and not (edge.dst in cut_off and _decides_whether_it_runs(node)):
                graph.remove_edge(edge)
                for source in (source for source in others if not _decides_whether_it_runs(source)):
                    graph.add_control_edge(source, edge.dst)


def _decides_whether_it_runs(source: Node) -> bool:
    """A control edge from the pivot of a branch or of a loop puts a node into that."""
    producers = [edge.src for edge in source.in_edges if not edge.is_control]
    if source.op == "Identity":
        return any(producer.op in kinds.SWITCH for producer in producers)
    return source.op in kinds.ENTER or any(producer.op in kinds.NEXT_ITERATION for producer in producers)
