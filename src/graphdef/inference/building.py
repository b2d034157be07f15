"""Adding nodes on behalf of a rule, with inference keeping up."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rules.facts import Fact
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.inference.engine import Facts


class NodeBuilder:
    """See `rules.contexts.BuildingContext`. Nodes go into the graph of `facts`."""

    def __init__(self, node: Node, facts: Facts) -> None:
        self.node, self.graph, self._facts = node, facts.graph, facts

    def add(self, op: str, *inputs: Any, **attrs: Any) -> Output:
        return self.add_all(op, *inputs, **attrs)[0]

    def add_all(self, op: str, *inputs: Any, **attrs: Any) -> list[Output]:
        return self.graph.add_op(op, inputs, attrs=attrs, device=self.node.device).outputs

    def constant(self, value: Any, dtype: DType | None = None) -> Output:
        return self.graph.constant(value, dtype)

    def settings(self, *names: str) -> dict[str, Any]:
        return {name: self.node.attrs.raw(name) for name in names if name in self.node.attrs}

    def fact(self, tensor: Output) -> Fact:
        self._facts.catch_up()
        return self._facts.of(tensor)

    def shape(self, tensor: Output) -> Shape:
        return self.fact(tensor).shape

    def sizes(self, tensor: Output, dtype: DType = dtypes.int32) -> Output:
        shape = self.shape(tensor)
        return (
            self.constant(shape.as_list(), dtype)
            if shape.is_fully_defined
            else self.add("Shape", tensor, out_type=dtype)
        )
