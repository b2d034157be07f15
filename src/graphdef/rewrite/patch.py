"""What a rewrite rule works with."""

from __future__ import annotations

from typing import Any

from graphdef.dtypes import DType
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.transactions import nodes_since
from graphdef.rewrite.patterns import Match, constant_value
from graphdef.rewrite.workspace import Workspace
from graphdef.rules.facts import Fact
from graphdef.shapes import Shape


class Patch:
    """Adds the nodes of a replacement, and answers questions on the graph. `node` is the node to be replaced."""

    def __init__(self, space: Workspace, node: Node, match: Match) -> None:
        self.node = node
        self.graph = node.graph
        self._space = space
        self._matched = list(dict.fromkeys(match.nodes))
        self._first_new_id = self.graph.num_node_ids
        self._noted_until = self._first_new_id

    def add(self, op: str, *inputs: Any, **attrs: Any) -> Output:
        """Add a node, as `graph.add_op` does, and give its first output."""
        return self.graph.add_op(op, inputs, name=self._name(op), attrs=attrs).output()

    def like(self, node: Node, *inputs: Any, **changed: Any) -> Output:
        """Add a node with the op and attributes of `node`, but for those `changed`, on other inputs."""
        schema = self.graph.library.schema(node.op)
        kept = {k: v for k, v in node.attrs.stored.items() if k in schema.attrs and k not in schema.inferred_attrs}
        new = self.graph.add_op(node.op, inputs, name=self._name(node.op), attrs=kept | changed, device=node.device)
        return new.output()

    def constant(self, value: Any, dtype: DType | None = None) -> Output:
        return self.graph.constant(value, dtype, name=self._name("Const"))

    def fact(self, tensor: Output) -> Fact:
        self._note_new_nodes()
        return self._space.facts.of(tensor)

    def shape(self, tensor: Output) -> Shape:
        return self.fact(tensor).shape

    def value(self, tensor: Output) -> Any:
        """The array of a constant, or None. The constant becomes part of the match."""
        value = constant_value(tensor, self._space)
        if value is not None and tensor.node not in self._matched:
            self._matched.append(tensor.node)
        return value

    @property
    def is_pure(self) -> bool:
        """Whether the outputs of `node` depend on nothing but its inputs."""
        return self._space.is_pure(self.node)

    def _name(self, op: str) -> str:
        return self.graph.unique_name(f"{self.node.name}/{op.lstrip('_')}")

    def _note_new_nodes(self) -> None:
        for node in nodes_since(self.graph, self._noted_until):
            self._space.note(node)
        self._noted_until = self.graph.num_node_ids
