"""Asking each op's ONNX rule for its nodes, and collecting all that cannot be expressed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphdef import dtypes
from graphdef.errors import GraphError, UnsupportedError
from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir.effects import Effect, Effects
from graphdef.ir.function import Function, callee, is_call
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.onnx.builder import Builder
from graphdef.rules import binding
from graphdef.rules.calling import check_fits
from graphdef.rules.facts import Fact
from graphdef.rules.lowering import Value
from graphdef.rules.tables import ONNX_RULES
from graphdef.shapes import Shape


@dataclass
class Refusal:
    reason: str
    nodes: list[Node] = field(default_factory=list)
    outermost: list[Node] = field(default_factory=list)
    """For each of `nodes`, itself, or the node of the top-level graph that leads into its function."""


class Lowering(Builder):
    """The whole of `rules.lowering.OnnxContext`."""

    def __init__(self, reserved: set[str]) -> None:
        super().__init__(reserved)
        self.refusals: dict[str, Refusal] = {}
        self._inferrer = Inferrer(uses_hints=False)
        self._stack: list[tuple[Node, Facts]] = []

    @property
    def node(self) -> Node:
        return self._stack[-1][0]

    def result_shape(self, index: int = 0) -> Shape:
        node, facts = self._stack[-1]
        return facts.of(node.output(index)).shape

    def lower(self, graph: Graph, given: Mapping[Output, Value], wanted: Sequence[Output]) -> list[Value]:
        """ONNX has no control edges. Checks and prints that only those lead to are left out."""
        known = {tensor: _fact_of(value, tensor) for tensor, value in given.items()}
        facts, values, effects = self._inferrer.infer(graph, known), dict(given), Effects(graph.library)
        needed = graph.ancestors(wanted, follow=lambda edge: not edge.is_control)
        writes = [node for node in graph.op_nodes() if Effect.WRITES in effects.of(node)] if graph.function else []
        writes += [node for node in graph.ancestors(wanted) if Effect.WRITES in effects.of(node)]
        for node in graph.topological_order(
            graph.ancestors([*needed, *writes], follow=lambda edge: not edge.is_control)
        ):
            if not node.num_outputs or node.output() not in given:
                self._stack.append((node, facts))
                try:
                    values |= zip(node.outputs, self._visit(node, [values[tensor] for tensor in node.inputs], facts))
                finally:
                    self._stack.pop()
        for tensor in wanted:
            if values[tensor] is _UNAVAILABLE and not self.refusals:
                self._refuse(tensor.node, f"output {tensor.index} of {tensor.node.op} has no counterpart", tensor.node)
        return [values[tensor] for tensor in wanted]

    def _visit(self, node: Node, inputs: list[Value], facts: Facts) -> list[Value]:
        label, self.label = self.label, node.name
        try:
            results = self._apply(node, inputs, facts)
            return [self._settled(value, tensor, facts.of(tensor)) for value, tensor in zip(results, node.outputs)]
        except GraphError as error:
            self._refuse(node, f"{node.op}: {error}" if str(error) else node.op, self._stack[0][0])
            return [Value("?", t.dtype, facts.of(t).shape, is_sequence=t.dtype is dtypes.variant) for t in node.outputs]
        finally:
            self.label = label

    def _refuse(self, node: Node, reason: str, outermost: Node) -> None:
        refusal = self.refusals.setdefault(reason, Refusal(reason))
        refusal.nodes.append(node)
        refusal.outermost.append(outermost)

    def _apply(self, node: Node, inputs: list[Value], facts: Facts) -> Sequence[Value | None]:
        if node.op == "Const":
            check_fits((value := node.attrs["value"]).shape, value.itemsize)
            return [self.constant(value, node.output().dtype)]
        if is_call(node):
            return self.call(callee(node), inputs)
        rule = ONNX_RULES.find(node.op)
        if rule is None or node.schema is None:
            raise UnsupportedError
        if lacking := binding.unimplemented_attrs(rule, node):
            raise UnsupportedError(f"{', '.join(lacking)} has no counterpart")
        if any(value is _UNAVAILABLE for value in inputs):
            raise UnsupportedError("it reads an auxiliary output that has no counterpart")
        try:
            return binding.bind(rule, node, lambda _: self)(inputs)
        except (ValueError, TypeError, IndexError):
            if problems := facts.problems_of(node):  # a rule takes its inputs for valid
                raise UnsupportedError(problems[0].message) from None
            raise

    def _settled(self, value: Value | None, tensor: Output, fact: Fact) -> Value:
        """With TensorFlow's type, and with all that inference knows."""
        if value is None:
            return _UNAVAILABLE
        if value.is_sequence:
            return replace(value, shape=fact.content)
        if value.array is not None and value.dtype is tensor.dtype:
            return value
        if fact.has_value and fact.value is not None and tensor.dtype.is_integer:
            return self.constant(fact.value, tensor.dtype)
        return replace(self.cast(value, tensor.dtype), shape=fact.shape)

    def call(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        return self.lower(function.body, dict(zip(function.arguments, arguments)), function.results)


_UNAVAILABLE = Value("", dtypes.unknown)


def _fact_of(value: Value, tensor: Output) -> Fact:
    if value.is_sequence:
        return Fact(Shape(()), handle=(value.shape,), dtype=tensor.dtype)
    return Fact(value.shape, value=value.array, dtype=tensor.dtype.base)


def without_unused(nodes: Iterable[Any], outputs: Iterable[str]) -> tuple[list[Any], set[str]]:
    """The nodes that lead to `outputs`, and the names that they read. Subgraphs are cleared out too."""
    needed, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                inner, read = without_unused(body.node, (output.name for output in body.output))
                copies = [type(each).FromString(each.SerializeToString()) for each in inner]
                del body.node[:]
                body.node.extend(copies)
                needed |= read
    return kept[::-1], needed
