"""Saying all at once what a target cannot express, and how to cut it off."""

from __future__ import annotations

from graphdef.errors import UnsupportedError, cut_of_frozen, listed, printable
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.model.signatures import Signature


class Refusals:
    def __init__(self) -> None:
        self._by_reason: dict[str, list[Node]] = {}
        self._outermost: list[Node] = []

    def __bool__(self) -> bool:
        return bool(self._by_reason)

    def add(self, reason: str, node: Node, outermost: Node) -> None:
        """`outermost` is the node itself, or the node of the top-level graph that leads into its function."""
        self._by_reason.setdefault(reason, []).append(node)
        self._outermost.append(outermost)

    def raise_if_any(self, target_name: str, graph: Graph, ends: Signature) -> None:
        if not self:
            return
        reasons = "; ".join(
            f"{printable(reason)} (at {listed(dict.fromkeys(node.name for node in nodes), 3)})"
            for reason, nodes in sorted(self._by_reason.items())
        )
        cut = _cut_around(graph, ends, self._outermost)
        advice = f". To cut them off: {cut_of_frozen(cut)}" if cut else ""
        raise UnsupportedError(f"{target_name} cannot express {reasons}{advice}")


def _cut_around(graph: Graph, ends: Signature, refused: list[Node]) -> dict[str, list[str]]:
    """The ends of the larger part of the graph: the one after the refused nodes, or the one before them."""
    needed = set(graph.ancestors(ends.outputs.values()))
    fed = set(graph.descendants([*ends.inputs.values(), *refused]))
    before, after = set(graph.ancestors(refused)) & fed, set(graph.descendants(refused)) & needed

    def crossing(sources: set[Node], readers: set[Node]) -> list[str]:
        crossed = (t for node in sorted(readers, key=lambda node: node.id) for t in node.inputs if t.node in sources)
        return list(dict.fromkeys(tensor.name for tensor in crossed))

    outputs = [tensor.name for tensor in ends.outputs.values() if tensor.node not in before]
    if outputs and len((needed & fed) - before) >= len((needed & fed) - after):
        inputs = crossing(before, needed - before)
        return {"inputs": inputs, "outputs": outputs}
    outputs = [t.name for t in ends.outputs.values() if t.node not in after] + crossing(fed - after, after)
    return {"outputs": outputs} if outputs else {}
