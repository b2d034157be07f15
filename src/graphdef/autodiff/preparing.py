"""Bringing a scratch graph into the form that the backward walk understands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphdef import limits
from graphdef.errors import UnsupportedError
from graphdef.ir import kinds
from graphdef.ir.call_graph import check_expansion
from graphdef.ir.effects import Effect, Effects
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rewrite.inlining import inline_between


def prepare(graph: Graph, ys: Sequence[Output], xs: Sequence[Output]) -> None:
    """Between `xs` and `ys`, inline the calls that have no gradient entry, and make loops functional."""

    def between() -> list[Node]:
        upstream = set(graph.ancestors(ys))
        return [node for node in graph.descendants(xs) if node in upstream]

    inline_between(graph, between(), keeps=graph.library.gradients)
    nodes = between()
    if any(node.op in kinds.ENTER or node.op.startswith("TensorArray") for node in nodes):
        from graphdef.rewrite.raising import raise_loops

        raise_loops(graph, graph.ancestors(ys))
    loops = check_expansion(graph, between()).loop_depth
    limits.require_within(loops, limits.GRADIENT_LOOP_NESTING, "The gradient would go through loops nested {} deep")


def refuse_repeats(nodes: Iterable[Node]) -> None:
    """These nodes are copies, which run beside their originals."""
    for node in nodes:
        if Effects(node.graph.library).of(node) & (Effect.RANDOM | Effect.WRITES):
            raise UnsupportedError(
                f"The gradient would have to run {node} a second time, and it is random or changes state. "
                "If it is in a call, use inline_calls() first; in a loop or an If, take it out"
            )
