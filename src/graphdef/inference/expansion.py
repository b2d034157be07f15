"""Applying a decomposition: one node becomes a small graph of simpler ops.

y = SquaredDifference(a, b)    ->    d = Sub(a, b)
                                     y = Mul(d, d)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import UnsupportedError, option
from graphdef.inference.building import NodeBuilder
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import add_placeholder
from graphdef.rules import arguments
from graphdef.rules.dims import supported
from graphdef.rules.facts import Fact
from graphdef.rules.tables import DECOMPOSITIONS
from graphdef.shapes import UNKNOWN, Shape
from graphdef.tensors import Array

if TYPE_CHECKING:
    from graphdef.inference.engine import Facts, Inferrer


@dataclass
class Expansion:
    """A graph of its own, with a tensor for each input and output of the node. An auxiliary output may have none."""

    facts: Facts
    inputs: list[Output]
    outputs: list[Output | None]

    @property
    def graph(self) -> Graph:
        return self.facts.graph


def can_expand(node: Node) -> bool:
    return node.schema is not None and DECOMPOSITIONS.find(node.op) is not None


def expand(node: Node, inferrer: Inferrer, given: Sequence[Fact], results: Sequence[Shape] = ()) -> Expansion:
    """It holds for inputs that fit the `given` facts. `results` is what is known of the outputs."""
    graph = Graph(node.graph.ops)
    inputs = [
        add_placeholder(graph, f"input_{slot}", node.input_dtype(slot).base, UNKNOWN).output()
        for slot in range(len(given))
    ]
    facts = inferrer.infer(graph, dict(zip(inputs, given)))
    outputs = build(node, facts, inputs, results)
    facts.catch_up()
    return Expansion(facts, inputs, outputs)


def build(node: Node, facts: Facts, inputs: Sequence[Output], results: Sequence[Shape]) -> list[Output | None]:
    """Add the node's decomposition to the graph of `facts`, which holds the `inputs`."""
    rule, ctx = DECOMPOSITIONS.find(node.op), _Context(node, facts, results)
    assert rule is not None
    if lacking := arguments.unimplemented_attrs(rule, node):
        raise UnsupportedError(f"{', '.join(lacking)} has no counterpart")
    if rule.widens:
        inputs = [ctx.cast(x, dtypes.float32) if x.dtype in (dtypes.float16, dtypes.bfloat16) else x for x in inputs]
    built = arguments.bind(rule, node, lambda _: ctx)(inputs)
    return [new and ctx.cast(new, old.dtype.base) for new, old in zip(built, node.outputs)]


class _Context(NodeBuilder):
    """See `rules.DecompositionContext`."""

    def __init__(self, node: Node, facts: Facts, results: Sequence[Shape]) -> None:
        super().__init__(node, facts)
        self._results = results

    def rank(self, tensor: Output) -> int:
        shape = self.shape(tensor)
        supported(shape.rank is not None, f"the rank of an input must be known; {option('input_shapes')} may settle it")
        return len(shape)

    def known(self, tensor: Output, what: str) -> Array:
        if (value := self.fact(tensor).value) is None:
            raise UnsupportedError(f"{what} must be a constant")
        return value

    def cast(self, tensor: Output, dtype: DType) -> Output:
        return tensor if tensor.dtype.base is dtype else self.add("Cast", tensor, DstT=dtype)

    def where(self, condition: Output, if_true: Any, if_false: Any) -> Output:
        return self.add("SelectV2", condition, if_true, if_false)

    def result_shape(self, index: int = 0) -> Shape:
        return self._results[index] if self._results else UNKNOWN
