"""The functions that a raised loop or cond calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from graphdef.errors import UnsupportedError
from graphdef.ir import kinds
from graphdef.ir.effects import Effects
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.outlining import add_argument, add_result
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.ir.transplanting import transplant
from graphdef.proto import FunctionDef
from graphdef.schema.attributes import FunctionRef

NOT_REPEATABLE = Effect.RANDOM | Effect.WRITES


def refusal(node: Node, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{node} has no functional form: {reason}")


def refuse_ref_uses(tensor: Output, among: set[Node] | None = None) -> None:
    for edge in tensor.uses:
        hands_on = edge.dst.op in kinds.CONTROL_FLOW or edge.dst.op == "RefIdentity"
        if (among is None or edge.dst in among) and edge.dst.input_dtype(edge.dst_input).is_ref and not hands_on:
            raise refusal(edge.dst, "it needs a ref variable, which no function can take or return")


class Draft:
    """A function of copies of `nodes`. They read argument `slots[tensor]` in the place of a tensor."""

    def __init__(
        self, graph: Graph, name: str, inputs: Sequence[Output], slots: Mapping[Output, int], nodes: Iterable[Node]
    ) -> None:
        members = set(nodes)
        for node in sorted(members, key=lambda node: node.id):
            if node.op in kinds.PLACEHOLDER | kinds.REF_VARIABLE:
                raise refusal(node, "it is inside a loop or a branch")
            for tensor in node.inputs:
                if tensor.dtype.is_ref:
                    refuse_ref_uses(tensor, members)
        self._library = graph.library
        name = graph.library.unique_name(re.sub(r"^[^A-Za-z]+", "", re.sub(r"[^A-Za-z0-9]", "_", name)))
        self._function = Function(FunctionDef(signature={"name": name}), graph.library)
        self.body = self._function.body
        self._taken = {node.name for node in members}
        arguments = [add_argument(self.body, self._free(f"arg{i}"), like, i) for i, like in enumerate(inputs)]
        self._given = {tensor: arguments[slot] for tensor, slot in slots.items()}
        self._copies = transplant(graph.topological_order(members), self.body, lambda node: node.name, self._given)
        for copy in self._copies.values():
            if copy.op == "RefIdentity":
                self.body.redefine(copy, "Identity", copy.inputs)
            elif copy.op == "RefSwitch":
                self.body.redefine(copy, "Switch", copy.inputs)
        self._drop_pivots()

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name

    def _drop_pivots(self) -> None:
        """Waiting for an argument held a node in its loop or branch, which the function now does."""
        for copy in self._copies.values():
            if copy.op == "Identity" and copy.input_node(0).op == kinds.ARGUMENT and not copy.control_inputs:
                for edge in [edge for edge in copy.out_edges if edge.is_control]:
                    self.body.remove_edge(edge)

    def tensor(self, original: Output) -> Output:
        return self._given.get(original) or self._copies[original.node].output(original.index)

    def returns(self, results: Iterable[Output], waited: Iterable[Node] = ()) -> None:
        for index, tensor in enumerate(results):
            add_result(self.body, self._free(f"result{index}"), tensor, index)
        for node in waited:
            if copy := self._copies.get(node):
                self._function.control_results[copy.name] = copy

    def finish(self) -> FunctionRef:
        """Add it to the library. It must hold no Switch by now."""
        effects, must_run = Effects(self._library), self._function.control_results
        for node in self.body.op_nodes():
            if effects.of(node) & Effect.MUST_RUN:
                must_run[node.name] = node
        needed = set(self.body.ancestors([*self.body.select(op=kinds.RESULT), *must_run.values()]))
        self.body.remove_nodes(n for n in self.body.op_nodes() if n not in needed and n.op != kinds.ARGUMENT)
        return FunctionRef(self._library.add(self._function).name)


def functional_op(graph: Graph, op: str, nodes: Iterable[Node]) -> str:
    return op if Effects(graph.library).of_all(nodes) else f"Stateless{op}"
