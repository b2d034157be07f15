"""Patching the constants that look as if they held the old sizes. Nothing here shows that the result is right.

x = Placeholder([1, 28, 28])          x = Placeholder([?, 28, 28])
y = Reshape(x, [1, 784])        ->    y = Reshape(x, [-1, 784])
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdef.errors import InvalidArgumentError
from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir import kinds
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.problems import Problem
from graphdef.ir.transactions import nodes_since
from graphdef.passes.batched_constants import follow_batch, free_element_shapes, replace_sizes
from graphdef.passes.reshape_targets import Joined, regrouped
from graphdef.rules.facts import Fact
from graphdef.shapes import Shape
from graphdef.transforms.input_shapes.recorded import misfits

_MAX_ROUNDS = 32


def patch_by_guessing(graph: Graph, inputs: Mapping[Output, Shape]) -> list[Problem]:
    """Give the placeholders their shapes. Returns the conflicts that are left."""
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
        conflicting = misfits(affected, old, tried)
        followed = False
        for tensor, size in batches.items() if conflicting else ():
            fed = set(graph.descendants(tensor, follow=lambda edge: not edge.is_control))
            for node in filter(fed.__contains__, conflicting):
                followed |= follow_batch(node, tried, size, tensor)
        if not followed:
            break
    return [problem for node in conflicting for problem in tried.problems_of(node)]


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
