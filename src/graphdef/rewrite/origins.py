"""Which tensor of the original graph each tensor of a rewritten one stands for."""

from __future__ import annotations

from graphdef.ir.graph import Graph
from graphdef.ir.listeners import Listener
from graphdef.ir.node import Node
from graphdef.ir.output import Output


class Origins(Listener):
    """Every rewrite ends by moving the uses of a tensor to another, and it hears of that. It keeps no node alive."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._first_new_id = graph, graph.num_node_ids
        self._first_names: dict[int, str] = {}
        self._inherited: dict[tuple[int, int], str] = {}
        self.listen_to(graph)

    def renamed(self, node: Node, old_name: str) -> None:
        self._first_names.setdefault(node.id, old_name)

    def replaced(self, old: Output, new: Output) -> None:
        if self.of(new) is None and (name := self.of(old)) is not None:
            self._inherited[new.node.id, new.index] = name

    def of(self, tensor: Output) -> str | None:
        """None for a step inside a replacement, which the original never computed."""
        node = tensor.node
        if node.id < self._first_new_id:
            return f"{self._first_names.get(node.id, node.name)}:{tensor.index}"
        return self._inherited.get((node.id, tensor.index))

    def by_name(self) -> dict[str, str]:
        computed = (tensor for node in self._graph.op_nodes() if node.op != "Const" for tensor in node.outputs)
        return {tensor.name: name for tensor in computed if (name := self.of(tensor))}
