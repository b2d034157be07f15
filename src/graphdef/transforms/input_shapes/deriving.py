"""The sizes that can be worked out again with certainty: those of reshapes, upsampling and convolutions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphdef.errors import InvalidArgumentError
from graphdef.inference.engine import Facts
from graphdef.ir.data_format import has_channels_first
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.transactions import nodes_since
from graphdef.passes.batched_constants import replace_sizes
from graphdef.passes.reshape_targets import Joined, regrouped
from graphdef.transforms.input_shapes.resizing import Resizing


class Size(NamedTuple):
    """`factor` times the sizes of some `axes` of a tensor, plus `offset`."""

    offset: int
    factor: int = 0
    axes: tuple[int, ...] = ()


Derived = dict[int, Size]
"""The elements of a vector of sizes that must change."""


def _dims(facts: Facts, tensor: Output) -> list[int]:
    shape = facts.of(tensor).shape
    if not shape.is_fully_defined or 0 in shape:
        raise InvalidArgumentError("the shapes around it are not known")
    return [size or 0 for size in shape]


def derive_reshape(node: Node, resizing: Resizing, joined: frozenset[Joined]) -> tuple[Derived, frozenset[Joined]]:
    """Takes and gives the joined axes that its input and its result may have. Raises if it has several readings."""
    (x, target), old = node.inputs, resizing.old
    written = resizing.literals(target) or []
    fixed = {size for size in written if size not in (None, -1)}
    fits = not any(trial.problems_of(node) for trial in resizing.trials)
    follows_the_sizes = fits and (None in written or not written) and fixed.isdisjoint(resizing.sizes - {1})
    free_axis = written.index(-1) if -1 in written else None
    try:
        before, result = _dims(old, x), _dims(old, node.output())
        readings = [regrouped(before, _dims(t, x), result, free_axis, joined, may_guess=False) for t in resizing.trials]
    except InvalidArgumentError:
        if follows_the_sizes or (fits and written == [-1]):
            return {}, joined
        raise
    wanted, joined = [sizes for sizes, _ in readings], frozenset[Joined]().union(*(axes for _, axes in readings))
    if (
        all(trial.of(node.output()).shape == sizes for trial, sizes in zip(resizing.trials, wanted))
        or follows_the_sizes
    ):
        return {}, joined
    if free_axis:
        raise InvalidArgumentError("its -1 may be meant to take up the change")
    derived = {
        axis: _formula(
            [size, *(sizes[axis] or 0 for sizes in wanted)], [before, *(_dims(t, x) for t in resizing.trials)]
        )
        for axis, (size, literal) in enumerate(zip(result, written))
        if literal not in (None, -1) and any(sizes[axis] != size for sizes in wanted)
    }
    if list(derived.values()).count(Size(-1)) + (free_axis is not None) > 1:
        raise InvalidArgumentError("more than one of its sizes would be unknown")
    return derived, joined


def _formula(sizes: Sequence[int], shapes: Sequence[Sequence[int]]) -> Size:
    """What gives each size from its shape. The first are the old ones."""
    if len(set(sizes[1:])) == 1:
        return Size(sizes[1])
    for axes in (each for count in (1, 2, 3) for each in itertools.combinations(range(len(shapes[0])), count)):
        products = [math.prod(shape[axis] for axis in axes) for shape in shapes]
        factor = sizes[0] // products[0]
        if all(size == factor * product for size, product in zip(sizes, products)):
            return Size(0, factor, axes)
    return Size(-1)


def derive_transposed_convolution(node: Node, resizing: Resizing) -> Derived:
    """Each further element of its input adds a stride to its result."""
    (target, _, x), strides = node.inputs, node.attrs["strides"]
    written, before = resizing.literals(target), _dims(resizing.old, x)
    if written is None or len(written) != len(before):
        raise InvalidArgumentError("the shapes around it are not known")
    derived = {}
    for axis in resizing.changed_axes(x) or ():
        if written[axis] is not None and axis != (1 if has_channels_first(node) else len(before) - 1):
            size = Size(written[axis] - strides[axis] * before[axis], strides[axis], (axis,))
            after = {_dims(trial, x)[axis] for trial in resizing.trials}
            derived[axis] = Size(size.offset + size.factor * after.pop()) if len(after) == 1 else size
    return derived


def derive_upsampling(node: Node, resizing: Resizing) -> Derived:
    """Only where the graph itself multiplies the old size by the factors."""
    (x, target), changed = node.inputs, resizing.changed_axes(node.inputs[0]) or []
    operands = [resizing.literals(each) for each in target.node.inputs] if target.node.op == "Mul" else []
    if target.node in resizing.downstream or not operands or operands[0] != _dims(resizing.old, x)[1:3]:
        return {}
    factors = operands[1] or []
    return {
        axis - 1: Size(0, factor, (axis,))
        for axis, factor in enumerate(factors, 1)
        if len(factors) == 2 and axis in changed
    }


def follow_dilation(node: Node, resizing: Resizing) -> None:
    """A dilated convolution pads its image up to a multiple of the rate, and crops as much from its result."""
    (x, block, paddings), ends = node.inputs, [node]
    while len(ends) == 1 and ends[0].op != "BatchToSpaceND":
        ends = ends[0].output().consumers
    rates, amounts = resizing.literals(block), resizing.literals(paddings)
    if not amounts or paddings.node in resizing.downstream:
        return
    crops = resizing.literals(ends[0].inputs[2]) if len(ends) == 1 else None
    if not (rates and crops) or any(crops[::2]) or any(extra >= rate for extra, rate in zip(crops[1::2], rates)):
        raise InvalidArgumentError("it may pad up to a multiple")
    graph, first_new_id = node.graph, node.graph.num_node_ids
    befores, afters = amounts[::2], [after - extra for after, extra in zip(amounts[1::2], crops[1::2])]
    with graph.name_scope(graph.unique_name(f"{node.name}/new_paddings")):
        sizes = graph.add_op("GatherV2", [graph.add_op("Shape", [x]), list(range(1, 1 + len(rates))), 0]).output()
        extra = -(sizes + [before + after for before, after in zip(befores, afters)]) % rates
        for reader, columns in ((node, [befores, extra + afters]), (ends[0], [[0] * len(rates), extra])):
            graph.update_edge(graph.add_op("Pack", [columns], attrs={"axis": 1}), 0, reader, 2)
    _catch_up(node, first_new_id, resizing)


def put_in_place(node: Node, slot: int, source: Output, derived: Derived, resizing: Resizing) -> None:
    """Change elements of the vector at input `slot`. The axes that they name are those of `source`."""
    graph, target, first_new_id = node.graph, node.inputs[slot], node.graph.num_node_ids
    written: list[Any] = resizing.literals(target) or []

    def add(op: str, *inputs: Any, **attrs: Any) -> Output:
        return graph.add_op(op, inputs, name=graph.unique_name(f"{node.name}/new_shape/{op}"), attrs=attrs).output()

    def element(index: int) -> Output | int:
        if index not in derived:
            return add("GatherV2", target, index, 0) if target.node in resizing.downstream else int(written[index])
        offset, factor, axes = derived[index]
        if not axes:
            return offset
        product = add("Prod", add("GatherV2", add("Shape", source, out_type=target.dtype), list(axes), 0), 0)
        scaled = product if factor == 1 else add("Mul", product, factor)
        return add("AddV2", scaled, offset) if offset else scaled

    elements = list(map(element, range(len(written))))
    if len(numbers := [each for each in elements if isinstance(each, int)]) == len(elements):
        replace_sizes(node, slot, numbers)
    else:
        graph.update_edge(add("Pack", elements).node, 0, node, slot)
    _catch_up(node, first_new_id, resizing)


def _catch_up(node: Node, first_new_id: int, resizing: Resizing) -> None:
    for new in node.graph.topological_order([*nodes_since(node.graph, first_new_id), node]):
        for trial in resizing.trials:
            trial.update(new)
