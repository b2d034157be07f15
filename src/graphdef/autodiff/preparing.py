"""Bringing a scratch graph into the form that the backward walk understands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from graphdef import limits
from graphdef.errors import UnsupportedError
from graphdef.inference.engine import Inferrer
from graphdef.inference.expansion import build, can_expand
from graphdef.ir import kinds
from graphdef.ir.call_graph import check_expansion
from graphdef.ir.effects import Effects
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.rewrite.inlining import inline_between
from graphdef.rules.tables import GRADIENTS


def prepare(graph: Graph, ys: Sequence[Output], xs: Sequence[Output]) -> None:
    """Between `xs` and `ys`, inline the calls that have no gradient entry, decompose the ops that have no
    gradient rule, and make loops functional.
    """

    def between() -> list[Node]:
        upstream = set(graph.ancestors(ys))
        return [node for node in graph.descendants(xs) if node in upstream]

    inline_between(graph, between(), keeps=graph.library.gradients)
    while undecided := [n for n in between() if GRADIENTS.find(n.op) is None and can_expand(n)]:
        if not _decompose(graph, undecided):
            break
    nodes = between()
    if any(node.op in kinds.ENTER or node.op.startswith("TensorArray") for node in nodes):
        from graphdef.rewrite.raising import raise_loops

        raise_loops(graph, graph.ancestors(ys))
    loops = check_expansion(graph, between()).loop_depth
    limits.require_within(loops, limits.GRADIENT_LOOP_NESTING, "The gradient would go through loops nested {} deep")


def _decompose(graph: Graph, nodes: list[Node]) -> bool:
    """Each keeps its name, as an IdentityN of its decomposition's results. Returns whether any could be done."""
    facts, did_any = Inferrer(uses_hints=False).infer(graph), False
    for node in nodes:
        with suppress(UnsupportedError):  # the walk will say that it has no rule
            results = build(node, facts, node.inputs, [facts.of(tensor).shape for tensor in node.outputs])
            if None not in results:
                graph.redefine(node, "IdentityN", [results])
                did_any = True
    return did_any


def refuse_repeats(nodes: Iterable[Node]) -> None:
    """These nodes are copies, which run beside their originals."""
    for node in nodes:
        if Effects(node.graph.library).of(node) & (Effect.RANDOM | Effect.WRITES):
            raise UnsupportedError(
                f"The gradient would have to run {node} a second time, and it is random or changes state. "
                "If it is in a call, use inline_calls() first; in a loop or an If, take it out"
            )
