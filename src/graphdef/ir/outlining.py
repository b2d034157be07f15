"""Making a function from part of a graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from graphdef.errors import InvalidArgumentError, counted, listed, located, quoted
from graphdef.ir import frames, kinds
from graphdef.ir.bodies import RESULT_SUFFIX
from graphdef.ir.effects import Effects
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph, check_graph
from graphdef.ir.names import check_name
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.ir.transplanting import transplant
from graphdef.ir.traversal import needed_nodes
from graphdef.proto import FunctionDef


def make_function(
    graph: Graph,
    name: str,
    inputs: Iterable[Output | str],
    outputs: Iterable[Output | str],
    *,
    output_names: Sequence[str] | None = None,
    control_results: Iterable[Node] = (),
) -> Function:
    """Add to the graph's library a function that computes `outputs` from `inputs` and runs `control_results`.

    The graph's nodes stay as they are. Call the function with `graph.add_op(name, inputs)`.
    """
    check_graph(graph)
    check_name(name)
    with located(f"Cannot make function {quoted(name)}"):
        arguments, results = [graph.tensor(t) for t in inputs], [graph.tensor(t) for t in outputs]
        targets = list(control_results)
        nodes = needed_nodes(graph, [*results, *targets], arguments)
        _check(graph, nodes, arguments, results, output_names)

        function = Function(FunctionDef(signature={"name": name}), graph.library)
        body, taken = function.body, {*(node.name for node in nodes), *(output_names or ())}
        mapped = {
            tensor: add_argument(body, _argument_name(tensor.node.name, taken), tensor, index)
            for index, tensor in enumerate(arguments)
        }
        copies = transplant(nodes, body, lambda node: node.name, mapped)
        for index, tensor in enumerate(results):
            source = mapped.get(tensor) or copies[tensor.node].output(tensor.index)
            label = output_names[index] if output_names else _argument_name(tensor.node.name, taken)
            add_result(body, label, source, index)
        effects = Effects(graph.library)
        for node in dict.fromkeys([*targets, *_unconditional(nodes, effects)]):
            function.control_results[node.name] = copies[node]
    return graph.library.add(function)


def add_argument(body: Graph, name: str, like: Output, index: int) -> Output:
    return body.add_op(kinds.ARGUMENT, name=name, attrs={"T": like.dtype.base, "index": index}).output()


def add_result(body: Graph, name: str, tensor: Output, index: int) -> Node:
    return body.add_op(kinds.RESULT, [tensor], name=name + RESULT_SUFFIX, attrs={"index": index})


def _unconditional(nodes: list[Node], effects: Effects) -> list[Node]:
    """The side effects to list as control results. TensorFlow may drop any that it does not find there."""
    if any(node.op in kinds.CONTROL_FLOW for node in nodes):
        return []
    return [node for node in nodes if effects.of(node) & Effect.MUST_RUN]


def _argument_name(text: str, taken: set[str]) -> str:
    """TensorFlow's rule for the names of arguments is narrower than for nodes."""
    stem = name = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]", "_", text.lower())) or "arg"
    suffix = 0
    while name in taken:
        suffix += 1
        name = f"{stem}_{suffix}"
    taken.add(name)
    return name


def _check(
    graph: Graph, nodes: list[Node], arguments: list[Output], results: list[Output], names: Sequence[str] | None
) -> None:
    if len(set(arguments)) != len(arguments):
        raise InvalidArgumentError("a tensor is among its inputs twice")
    if names is not None:
        if len(set(names)) != len(results) or len(names) != len(results):
            raise InvalidArgumentError(f"it needs {counted(len(results), 'output name')}, all different")
        for name in names:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise InvalidArgumentError(f"the output name {quoted(name)} is not lower-case letters, digits and _")
    if unfed := [node.name for node in nodes if node.op in kinds.PLACEHOLDER or node.op == kinds.ARGUMENT]:
        raise InvalidArgumentError(f"it needs {listed(unfed)}, which must be among its inputs")
    for tensor in (*arguments, *results):
        if not tensor.dtype.is_known:
            raise InvalidArgumentError(f"the type of {quoted(tensor.name)} is not known")
        if frames.gives_into_loop(tensor.node) and any(node.op in kinds.CONTROL_FLOW for node in nodes):
            raise InvalidArgumentError(f"{quoted(tensor.name)} is inside a loop that the function would cut in two")
    members = set(nodes)
    for tensor in arguments:
        for edge in tensor.uses:
            if edge.dst in members and edge.dst.input_dtype(edge.dst_input).is_ref:
                raise InvalidArgumentError(f"{edge.dst} needs {quoted(tensor.name)} as a ref, which no argument can be")
