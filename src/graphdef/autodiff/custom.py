"""Honouring custom gradients, and refusing those that the file does not hold.

A stored gradient finds what it has captured by names in a function, which inlining changes. So that is gathered first:

y = IdentityN(f, x, gradient=g)    ->    bound = IdentityN(f, x, captured, function=g)
                                         y = IdentityN(bound:0, bound:1, gradient=g)
"""

from __future__ import annotations

from graphdef.autodiff.context import Context
from graphdef.errors import UnsupportedError, quoted
from graphdef.ir.custom_gradients import StoredGradient, override_of, stored_gradients
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.ir.output import Output

_FUNCTION, _INPUTS = "_gradient_function_name", "_gradient_inputs"


def bind_stored_gradients(graph: Graph) -> None:
    library = graph.library
    if not stored_gradients(library):
        return
    used = library.reachable(called_by(graph.op_nodes()), gradients=False)
    for body in (graph, *(function.body for function in used if "IdentityN" in function.callees)):
        for node in body.select(op="IdentityN"):
            stored = stored_gradients(library).get(override_of(node) or "")
            if stored is not None and _binding_of(node) is None:
                _bind(node, stored)


def _bind(node: Node, stored: StoredGradient) -> None:
    graph = node.graph
    captured = [
        _captured(graph, places.get(graph.function.name) if graph.function else None) for places in stored.captures
    ]
    if None in captured:
        return
    attrs = {_FUNCTION: stored.function, _INPUTS: list(stored.inputs)}
    bound = graph.add_op(
        "IdentityN", [[*node.inputs, *captured]], name=graph.unique_name(f"{node.name}/bound"), attrs=attrs
    )
    for slot in range(node.num_inputs):
        graph.update_edge(bound, slot, node, slot)


def _captured(body: Graph, place: str | int | None) -> Output | None:
    if isinstance(place, int):
        arguments = body.function.arguments if body.function else []
        return arguments[place] if -place <= len(arguments) else None
    return body.tensor(place) if place is not None and parse_input(place)[0] in body else None


def _binding_of(node: Node) -> Node | None:
    source = node.input_node(0) if node.op == "IdentityN" else None
    return source if source and _FUNCTION in source.attrs.stored else None


def overridden_gradient(ctx: Context, name: str) -> list[Output | None]:
    node, library = ctx.node, ctx.graph.library
    if name == "Identity" and node.num_inputs == 1 and node.inputs[0].dtype.base is ctx.grad.dtype:
        return [ctx.grad]  # a straight-through estimator
    bound = _binding_of(node)
    function = library.find(bound.attrs[_FUNCTION]) if bound else None
    if bound is None or function is None:
        raise UnsupportedError(
            f"it has the custom gradient {quoted(name)}, which is not at hand. A SavedModel may hold it, and a graph "
            "that has been frozen or inlined does not. If the gradient of what it computes will do, "
            "delete its attribute '_gradient_op_type'"
        )
    arguments = [*map(ctx.grad_of, range(node.num_outputs)), *bound.inputs[node.num_inputs :]]
    slots, types = bound.attrs[_INPUTS], [tensor.dtype for tensor in function.results]
    fits = [tensor.dtype.base for tensor in arguments] == [tensor.dtype for tensor in function.arguments]
    if not fits or len(slots) != len(types):
        raise UnsupportedError(f"its stored gradient {quoted(function.name)} does not fit it")
    results = dict(zip(slots, ctx.add_all("StatefulPartitionedCall", arguments, f=function.name, Tout=types)))
    return [results.get(slot) for slot in range(node.num_inputs)]
