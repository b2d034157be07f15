"""Nodes whose gradient is not that of their op.

`tf.custom_gradient` passes a function's results and arguments through an IdentityN, and names the gradient in an
attribute of that. A SavedModel may store the gradient as a function; a GraphDef has only the name.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from graphdef.ir.function import Function, passed_on

if TYPE_CHECKING:
    from graphdef.ir.graph import Graph
    from graphdef.ir.library import FunctionLibrary
    from graphdef.ir.node import Node
    from graphdef.ir.output import Output
    from graphdef.proto import Message

OVERRIDE = "_gradient_op_type"
_IS_UNUSUAL = "_has_unusual_gradient"
_SWISH_GRADIENT_OPS = frozenset({"Add", "AddV2", "Cast", "Const", "Identity", "Mul", "Sigmoid", "Square", "Sub", "Sum"})


class StoredGradient(NamedTuple):
    """The function takes a gradient for each output of the node, and then what it has captured."""

    function: str
    captures: tuple[Mapping[str, str | int], ...]
    """Where each is, by the function that holds the node: a tensor's name, or an argument, counted from the end."""
    inputs: tuple[int, ...]
    """The input of the node whose gradient each result is."""


def stored_gradients(library: FunctionLibrary) -> dict[str, StoredGradient]:
    """By the name that nodes give them. Whoever reads a model that stores some fills it in."""
    return library._stored_gradients


def registered_gradients(library: FunctionLibrary) -> list[Message]:
    return list(library._read.registered_gradients)


def override_of(node: Node) -> str | None:
    """The name of the gradient that takes the place of the op's own, if that changes any value."""
    if OVERRIDE not in node.attrs.stored:
        return None
    name = str(node.attrs[OVERRIDE])
    is_of_call = "PartitionedCall" in name  # TensorFlow's way to the gradient of the function as it stands
    return None if is_of_call or name == node.op or _is_usual_swish(node, name) else name


def alters_gradient(node: Node) -> bool:
    return node.op in ("StopGradient", "PreventGradient") or override_of(node) is not None


def drop_overrides(graph: Graph) -> None:
    """For a graph that will never be differentiated."""
    for node in graph.op_nodes():
        if node.op in ("StopGradient", "PreventGradient"):
            graph.redefine(node, "Identity", node.inputs)
        elif OVERRIDE in node.attrs.stored:
            del node.attrs[OVERRIDE]


def mark_unusual_gradients(graph: Graph) -> None:
    """Before stored gradients are pruned: what looks like swish, but had another gradient, must not pass for it."""
    library = graph.library
    unusual = {
        name for name, stored in library._stored_gradients.items() if not _is_of_swish(library.find(stored.function))
    }
    bodies = [f.body for f in library if unusual and "IdentityN" in f.callees and "Sigmoid" in f.callees]
    for node in (node for body in (graph, *bodies) for node in body.select(op="IdentityN")) if unusual else ():
        if node.attrs.get(OVERRIDE) in unusual and is_swish(node.inputs[0]):
            node.attrs[_IS_UNUSUAL] = True


def _is_usual_swish(node: Node, name: str) -> bool:
    """Its custom gradient is the true derivative, written so as to save memory."""
    if node.op != "IdentityN" or _IS_UNUSUAL in node.attrs.stored or not is_swish(node.inputs[0]):
        return False
    library = node.graph.library
    function = library.find(stored.function) if (stored := library._stored_gradients.get(name)) else None
    return function is None or _is_of_swish(function)


def _is_of_swish(gradient: Function | None) -> bool:
    return gradient is not None and {"Sigmoid", "Sub"} <= gradient.callees <= _SWISH_GRADIENT_OPS


def is_swish(tensor: Output) -> bool:
    """Whether it is x * sigmoid(x), or x * sigmoid(beta * x)."""
    product = passed_on(tensor).node
    factors = list(map(passed_on, product.inputs)) if product.op == "Mul" else []
    for x, gate in zip(factors, reversed(factors)):
        if gate.node.op == "Sigmoid":
            scaled = passed_on(gate.node.inputs[0])
            return scaled is x or (scaled.node.op == "Mul" and x in map(passed_on, scaled.node.inputs))
    return False
