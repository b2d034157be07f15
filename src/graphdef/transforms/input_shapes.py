"""Change the shapes of a model's inputs, and what was written down for the old ones.

x = Placeholder([1, 28, 28])          x = Placeholder([?, 28, 28])
y = Reshape(x, [1, 784])        ->    y = Reshape(x, [-1, 784])
"""

from __future__ import annotations

import warnings

from graphdef.errors import GraphWarning, InvalidArgumentError, listed
from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir import kinds
from graphdef.ir.attr_checks import OUTPUT_SHAPES
from graphdef.ir.function import called_by, is_call
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.placeholders import InputShapes
from graphdef.ir.transactions import nodes_since
from graphdef.model.model import Model
from graphdef.model.selection import shapes_by_input
from graphdef.passes.batched_constants import follow_batch, free_element_shapes, replace_sizes
from graphdef.passes.reshape_targets import Joined, regrouped
from graphdef.rewrite.inlining import inline_within
from graphdef.rules.facts import Fact
from graphdef.schema.attributes import encode
from graphdef.shapes import Shape

_MAX_ROUNDS = 32


def set_input_shapes(model: Model, input_shapes: InputShapes, signature: str | None) -> list[str]:
    """Give inputs, named by key or tensor, other shapes. The calls after them are inlined.

    It is refused, halfway, if a node is known not to fit the new shapes. A GraphWarning names those that may not.
    Returns the signatures that now take inputs which they did not take before.
    """
    graph = model.graph
    inputs = shapes_by_input(model.meta, input_shapes, signature)
    for other in model.signatures.values() if signature is None else ():
        inputs |= {other.inputs[str(key)]: Shape(shape) for key, shape in input_shapes.items() if key in other.inputs}
    for tensor in inputs:
        if tensor.node.op not in kinds.PLACEHOLDER:
            raise InvalidArgumentError(f"{tensor.node} is no placeholder; `extract` can make it one")
    if any(map(is_call, following := graph.descendants(inputs))):
        inline_within(graph, following)

    old = Inferrer(uses_hints=False).infer(graph)
    batches = {t: size for t, shape in inputs.items() if (size := _batch(old.of(t).shape)) and size != _batch(shape)}
    for tensor, shape in inputs.items():
        tensor.node.attrs["shape"] = shape
    first_new_id = graph.num_node_ids
    free_element_shapes(graph, graph.ancestors(graph.descendants(batches)), set(batches.values()))
    # An unknown batch size conflicts with nothing, so another one stands in for it.
    trial = {t: Fact([3 * size] + inputs[t][1:], dtype=t.dtype) for t, size in batches.items() if not _batch(inputs[t])}
    for _ in range(_MAX_ROUNDS):  # what follows a conflict has no known shapes, so the next one shows only later
        affected = graph.topological_order(graph.descendants([*inputs, *nodes_since(graph, first_new_id)]))
        _follow_in_sizes(affected, old, Inferrer(uses_hints=False).infer(graph))
        tried = Inferrer(uses_hints=False).infer(graph, trial)
        misfits = _misfits(affected, old, tried)
        followed = False
        for tensor, size in batches.items() if misfits else ():
            fed = set(graph.descendants(tensor, follow=lambda edge: not edge.is_control))
            for node in filter(fed.__contains__, misfits):
                followed |= follow_batch(node, tried, size, tensor)
        if not followed:
            break

    new = Inferrer(uses_hints=False).infer(graph)
    _record_again(graph, affected, new)
    changed = set(affected)
    for signature_def in model.meta.edit().signature_def.values():
        for info in (*signature_def.inputs.values(), *signature_def.outputs.values()):
            if graph.find(info.name.partition(":")[0]) in changed:
                info.tensor_shape.CopyFrom(new.of(graph.tensor(info.name)).shape.to_proto())
    _report(affected, old, tried)
    widened = {tensor for tensor, shape in inputs.items() if not _is_within(shape, old.of(tensor).shape)}
    return [name for name, other in model.signatures.items() if not widened.isdisjoint(other.inputs.values())]


def _is_within(new: Shape, old: Shape) -> bool:
    return new.is_compatible_with(old) and new.merge(old) == new


def _misfits(nodes: list[Node], old: Facts, new: Facts) -> list[Node]:
    return [node for node in nodes if len(new.problems_of(node)) > len(old.problems_of(node))]


def _batch(shape: Shape) -> int | None:
    return shape[0] if shape.rank else None


def _follow_in_sizes(affected: list[Node], old: Facts, new: Facts) -> None:
    joined: dict[Node, frozenset[Joined]] = {}
    for node in affected:
        joined[node] = frozenset().union(*(joined.get(edge.src, ()) for edge in node.in_edges if not edge.is_control))
        if node.op in kinds.SIZE:
            joined[node] = frozenset()
        elif node.op == "Reshape":
            joined[node] = _follow_in_reshape(node, old, new, joined[node])
        elif node.op == "Conv2DBackpropInput":
            _follow_in_transposed_convolution(node, old, new)
        new.update(node)


def _follow_in_reshape(node: Node, old: Facts, new: Facts, joined: frozenset[Joined]) -> frozenset[Joined]:
    """Takes and gives the joined axes that its input and its result may have."""
    x, target = node.inputs
    before, after, result = old.of(x).shape.dims, new.of(x).shape.dims, old.of(node.output()).shape.dims
    if not (before and after and result) or len(before) != len(after) or before == after or 0 in before:
        return joined
    if None in before[1:] or None in result[1:] or (before[0] is None) != (result[0] is None):
        return joined
    sizes = old.of(target).known_ints()
    is_written_down = sizes is not None and sizes == new.of(target).known_ints()
    free_axis = sizes.index(-1) if sizes and -1 in sizes else None
    after = after if before[0] else (1, *after[1:])  # a batch size that was unknown is none of the reshape's doing
    try:
        wanted, joined = regrouped([n or 1 for n in before], after, [n or 1 for n in result], free_axis, joined)
    except InvalidArgumentError as error:
        if is_written_down:
            raise InvalidArgumentError(f"Cannot change what depends on the old shape: {node}: {error}") from None
        return joined
    wanted[0] = wanted[0] if result[0] else None
    if is_written_down and wanted.count(None) <= 1 and wanted != list(result):
        new.update(replace_sizes(node, 1, [-1 if size is None else size for size in wanted]))
    return joined


def _follow_in_transposed_convolution(node: Node, old: Facts, new: Facts) -> None:
    target, _, x = node.inputs
    before, after, sizes = old.of(x).shape, new.of(x).shape, old.of(target).known_ints()
    is_known = before.is_fully_defined and after.is_fully_defined and before.rank == after.rank == len(sizes or ()) == 4
    if is_known and sizes and before != after and sizes == new.of(target).known_ints():
        steps = zip(sizes, node.attrs["strides"], before, after)
        new.update(
            replace_sizes(node, 0, [size + stride * ((now or 0) - (was or 0)) for size, stride, was, now in steps])
        )


def _record_again(graph: Graph, affected: list[Node], facts: Facts) -> None:
    for node in affected:
        shapes = encode([facts.of(tensor).shape for tensor in node.outputs], "list(shape)")
        for name in (OUTPUT_SHAPES, *(["output_shapes"] if node.op in kinds.IF | kinds.CASE | kinds.WHILE else [])):
            if name in node.attrs.stored:
                node.attrs[name] = shapes
    for function in graph.library.reachable(called_by(affected), gradients=False):
        for node in () if function.schema.attrs else function.body.op_nodes():
            node.attrs.pop(OUTPUT_SHAPES, None)
            if node.op in kinds.IF | kinds.CASE | kinds.WHILE:
                node.attrs["output_shapes"] = [Shape(None)] * node.num_outputs
        if "_input_shapes" in function.attrs:
            proto = function.to_proto()
            del proto.attr["_input_shapes"]
            graph.library.replace(proto)


def _report(affected: list[Node], old: Facts, new: Facts) -> None:
    conflicts = [problem for node in _misfits(affected, old, new) for problem in new.problems_of(node)]
    if conflicts:
        others = f" So do {listed(str(p.node) for p in conflicts[1:])}." if conflicts[1:] else ""
        raise InvalidArgumentError(f"Cannot change what depends on the old shape: {conflicts[0].text}.{others}")

    def is_pinned(node: Node) -> bool:
        """A size became unknown on the way in, and is fixed again on the way out."""
        tensors = [tensor for tensor in node.inputs if old.of(tensor).shape[:1] != new.of(tensor).shape[:1]]
        for result in node.outputs[:1] if tensors and node.op not in kinds.PLACEHOLDER else ():
            was, now = old.of(result).shape[:1], new.of(result).shape[:1]
            return was == now == old.of(tensors[0]).shape[:1] and now.is_fully_defined and result.dtype.is_floating
        return False

    if pinned := [node.name for node in affected if is_pinned(node)]:
        warnings.warn(f"Could not change {listed(pinned)}, which still give the old batch size", GraphWarning, 4)
