"""Cut a graph down to what lies between some inputs and outputs.

x = Placeholder()
h = Relu(x)              h = Placeholder()
y = Tanh(h)        ->    y = Tanh(h)
z = Neg(x)
"""

from __future__ import annotations

from collections.abc import Iterable

from graphdef import dtypes
from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ir import frames, kinds, traversal
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import add_placeholder
from graphdef.ir.traversal import needed_nodes
from graphdef.model.signatures import Signature
from graphdef.shapes import Shape


def cut(graph: Graph, ends: Signature, keep: Iterable[Node] = ()) -> Signature:
    """Turn the inputs into placeholders and prune, in place. What `keep` needs stays too. Returns the new ends."""
    inputs, keep = list(dict.fromkeys(ends.inputs.values())), list(keep)
    needed = set(needed_nodes(graph, [*ends.outputs.values(), *keep], inputs))
    _check_control_flow(graph, inputs, needed)

    placeholders = {tensor: tensor for tensor in inputs}
    named_outputs = {tensor.node for tensor in ends.outputs.values() if tensor not in placeholders}
    shapes = _shapes(graph, [tensor for tensor in inputs if not _is_input_already(tensor.node)])
    for tensor in sorted(shapes, key=lambda tensor: -tensor.index):  # output 0 comes last, as it takes the node's name
        takes_name = tensor.index == 0 and tensor.node not in named_outputs
        placeholders[tensor] = _replace_with_placeholder(tensor, shapes[tensor], needed, takes_name)

    new_ends = Signature(
        {key: placeholders[tensor] for key, tensor in ends.inputs.items()},
        {key: placeholders.get(tensor, tensor) for key, tensor in ends.outputs.items()},
        ends.method_name,
    )
    for placeholder in placeholders.values():
        for edge in placeholder.node.in_edges:
            if edge.is_control:
                graph.remove_edge(edge)
    prune(graph, [*new_ends.inputs.values(), *new_ends.outputs.values(), *keep])
    return new_ends


def prune(graph: Graph, wanted: Iterable[Output | Node]) -> None:
    """Remove the nodes and functions that `wanted` does not need."""
    needed = set(graph.ancestors(wanted))
    graph.remove_nodes(node for node in graph.op_nodes() if node not in needed)
    if graph.function is None and graph.library:
        graph.library.keep_reachable(called_by(needed))


def _is_input_already(node: Node) -> bool:
    """An optional input keeps a constant default. A computed one, such as an input pipeline, is what is cut off."""
    if node.op != "PlaceholderWithDefault":
        return node.op in kinds.PLACEHOLDER
    defaults = [edge.src for edge in node.in_edges if not edge.is_control]
    return len(defaults) == 1 and defaults[0].op == "Const" and not defaults[0].control_inputs


def _shapes(graph: Graph, tensors: list[Output]) -> dict[Output, Shape]:
    if not tensors:
        return {}
    from graphdef.inference.engine import Inferrer  # most cuts are at placeholders, and need not load the rules

    facts = Inferrer().infer(graph, nodes=graph.ancestors(tensors))
    return {tensor: facts.of(tensor).shape for tensor in tensors}


def _replace_with_placeholder(tensor: Output, shape: Shape, needed: set[Node], takes_name: bool) -> Output:
    graph, node = tensor.graph, tensor.node
    uses = [edge for edge in tensor.uses if edge.dst in needed]
    candidates = [tensor.dtype, *(edge.dst.input_dtype(edge.dst_input) for edge in tensor.uses)]
    dtype = next((dtype.base for dtype in candidates if dtype.is_known), dtypes.unknown)
    if not dtype.is_known:
        raise InvalidArgumentError(f"Cannot cut at {quoted(tensor.name)}: neither its op nor its readers give its type")
    for edge in uses:
        if edge.dst.input_dtype(edge.dst_input).is_ref:
            raise InvalidArgumentError(f"Cannot cut at {quoted(tensor.name)}: {edge.dst} needs it as a variable")

    # A placeholder has only output 0, so no other output can keep its name.
    name = node.name if takes_name else graph.unique_name(f"{node.name}_{tensor.index}")
    if takes_name:
        graph.rename(node, graph.new_name(name))
    placeholder = add_placeholder(graph, name, dtype, shape)
    placeholder.device = node.device
    for edge in uses:
        graph.update_edge(placeholder, 0, edge.dst, edge.dst_input)
    if node not in needed:
        for edge in node.out_edges:
            if edge.is_control and edge.dst in needed:
                graph.remove_edge(edge)
                graph.add_control_edge(placeholder, edge.dst)
    return placeholder.output()


def _check_control_flow(graph: Graph, inputs: list[Output], needed: set[Node]) -> None:
    """A placeholder runs once and always, so it cannot stand for a tensor that runs often or sometimes."""
    if not any(node.op in kinds.CONTROL_FLOW for node in graph.op_nodes()):
        return
    order, _ = traversal.sort_and_find_cycles(graph)
    in_loops = frames.map_frames(order)
    for tensor in inputs:
        if frame := in_loops.of_outputs(tensor.node):
            raise InvalidArgumentError(
                f"Cannot cut at {quoted(tensor.name)}: it is inside the loop {quoted(frame.name)}. "
                "Cut before the loop's Enter nodes or after its Exit nodes"
            )
    depth = _branch_depths(order, in_loops)
    for tensor in inputs:
        if depth.get(tensor.node):
            for node in graph.descendants(tensor, follow=lambda edge: edge.dst in needed):
                if node.op in kinds.MERGE and depth.get(node, 0) < depth[tensor.node]:
                    raise InvalidArgumentError(
                        f"Cannot cut at {quoted(tensor.name)}: it is in one branch of a cond, and {node} would take "
                        "it whichever branch is chosen. Cut before the Switch or after the Merge"
                    )


def _branch_depths(order: list[Node], in_loops: frames.FrameMap) -> dict[Node, int]:
    """How many conds enclose each node's outputs. The Switch and Merge nodes of loops do not count."""
    depth: dict[Node, int] = {}
    for node in order:
        level = max((depth.get(edge.src, 0) for edge in node.in_edges), default=0)
        if node not in in_loops.of_node:
            level += (node.op in kinds.SWITCH) - (node.op in kinds.MERGE)
        depth[node] = max(level, 0)
    return depth
