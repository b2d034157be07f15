"""Shapes for users: as a mapping, as problems, and as recorded attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir.attr_checks import OUTPUT_SHAPES
from graphdef.ir.graph import Graph, check_graph
from graphdef.ir.output import Output
from graphdef.ir.placeholders import InputShapes
from graphdef.ir.problems import Problem, refuse_errors
from graphdef.rules.facts import Fact
from graphdef.schema import attributes
from graphdef.shapes import Shape

_BARS_INFERENCE = ("attribute", "cycle", "dangling-input", "dtype", "input-count", "no-such-output", "open-input")


class Shapes(Mapping[Output, Shape]):
    """The shape of each tensor, as the graph was when it was inferred. A tensor's name works as a key too."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def __getitem__(self, tensor: Output | str) -> Shape:
        return self._facts.of(self._facts.graph.tensor(tensor)).shape

    def __contains__(self, tensor: object) -> bool:
        return isinstance(tensor, Output) and tensor.node in self._facts.graph

    def __iter__(self) -> Iterator[Output]:
        return (tensor for node in self._facts.graph.op_nodes() for tensor in node.outputs)

    def __len__(self) -> int:
        return sum(node.num_outputs for node in self._facts.graph.op_nodes())

    def record(self) -> None:
        """Store the shapes in each node's `_output_shapes`, which viewers show."""
        for node in self._facts.graph.op_nodes():
            if node.num_outputs and node.schema:
                node.attrs[OUTPUT_SHAPES] = attributes.encode([self[tensor] for tensor in node.outputs], "list(shape)")


def infer_shapes(graph: Graph, input_shapes: InputShapes | None = None) -> Shapes:
    """The shape of every tensor, or an error if shapes conflict. An op with no rule gives unknown shapes.

    `input_shapes` overrides the shapes of some tensors. Shapes recorded in the file are then passed over.
    """
    check_graph(graph)
    tensors = {graph.tensor(tensor): Shape(shape) for tensor, shape in (input_shapes or {}).items()}
    given = {tensor: Fact(shape, dtype=tensor.dtype.base) for tensor, shape in tensors.items()}
    refuse_errors(problem for problem in graph.validate() if problem.code in _BARS_INFERENCE)
    facts = Inferrer(uses_hints=not given).infer(graph, given)
    if any(problem.code == "stale-shape" for problem in facts.problems):
        facts = Inferrer(uses_hints=False).infer(graph, given)
    refuse_errors(facts.problems)
    return Shapes(facts)


def shape_problems(graph: Graph) -> list[Problem]:
    """Conflicts that TensorFlow's importer would see are errors. It sees less far, so the others are warnings."""
    problems = Inferrer().infer(graph).problems
    if not problems:
        return []
    refused = [p for p in Inferrer(like_importer=True).infer(graph).problems if p.severity == "error"]
    places = {(problem.function, problem.node) for problem in refused}
    return refused + [replace(p, severity="warning") for p in problems if (p.function, p.node) not in places]
