"""Running a computation of a fixed batch size on any batch, by a loop over it. That is right by construction.

y = f(x)    ->    y = concat(f(x[i : i + size]) for i in range(0, len(x), size))
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphdef import dtypes
from graphdef.inference.engine import Inferrer
from graphdef.ir import kinds
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph
from graphdef.ir.listeners import listeners_of
from graphdef.ir.node import Node
from graphdef.ir.outlining import make_function
from graphdef.ir.output import Output
from graphdef.ir.placeholders import add_placeholder, declared_shape
from graphdef.rewrite.inlining import inline_within
from graphdef.shapes import UNKNOWN, Shape
from graphdef.transforms.input_shapes.examples import Layout
from graphdef.transforms.input_shapes.resizing import UnprovenError

_MAX_COPIED_ELEMENTS = 64


def map_over_batch(
    batched: Sequence[Output], layouts: Mapping[Output, Layout], count: int | None
) -> dict[Output, Output]:
    """The placeholders still have their old shapes. Adds a loop, and gives a new tensor for each of the outputs."""
    graph, size = batched[0].graph, declared_shape(batched[0].node)[0] or 1
    facts = Inferrer(uses_hints=False).infer(graph)
    shapes = {tensor: facts.of(tensor).shape for tensor in layouts}
    needed = graph.ancestors(layouts)
    shared = [t for node in needed if _stays_outside(node) for t in node.outputs if t not in batched]
    step = make_function(graph, graph.library.unique_name("one_batch"), [*batched, *shared], layouts)
    orders = {tensor: _batch_first(tensor, shapes[tensor], layout) for tensor, layout in layouts.items()}

    with graph.name_scope(graph.unique_name("map_batch")):
        total = _add(graph, "GatherV2", _add(graph, "Shape", batched[0]), 0, 0)
        lists = [_add(graph, "EmptyTensorList", -1, -1, element_dtype=tensor.dtype.base) for tensor in layouts]
        state = [graph.constant(0), total, *batched, *shared, *lists]
        condition, body = _loop_functions(state, step, [declared_shape(t.node) for t in batched], list(orders.values()))
        loop = graph.add_op("While", [state], attrs={"cond": condition.name, "body": body.name})
        results = {}
        for (tensor, order), filled in zip(orders.items(), loop.outputs[-len(lists) :]):
            lengths = graph.constant([], dtypes.int64)
            rows = _add(graph, "TensorListConcatV2", filled, -1, lengths, element_dtype=tensor.dtype.base)
            if size > 1:  # the last batch was filled up with copies
                padded = (total + (size - 1)) // size * size
                stop = _add(graph, "GatherV2", _add(graph, "Shape", rows), 0, 0) // padded * total
                rows = _add(graph, "StridedSlice", rows, [0], _add(graph, "Pack", [stop]), [1])
            if order and order != sorted(order):
                rows = _add(graph, "Transpose", rows, [order.index(axis) for axis in range(len(order))])
            results[tensor] = _add(
                graph, "EnsureShape", rows, shape=_batched(shapes[tensor], layouts[tensor], size, count)
            )
    inline_within(graph, [loop])
    return results


def _add(graph: Graph, op: str, *inputs: Any, **attrs: Any) -> Output:
    return graph.add_op(op, inputs, attrs=attrs).output()


def _stays_outside(node: Node) -> bool:
    """Inputs, variables, tables and weights are handed to the loop."""
    if node.op == "Const":
        return not node.control_inputs and node.attrs["value"].size > _MAX_COPIED_ELEMENTS
    return node.op in kinds.PLACEHOLDER | kinds.VARIABLE | kinds.TABLE | {"PlaceholderWithDefault"}


def _batch_first(tensor: Output, shape: Shape, layout: Layout) -> list[int] | None:
    """The transposition of an output that brings its examples to the front. None if it needs a new axis for them."""
    if layout and shape.rank is None:
        raise UnprovenError(f"the rank of {tensor} is not known")
    return None if layout is None else [layout, *(axis for axis in range(shape.rank or 0) if axis != layout)]


def _batched(shape: Shape, layout: Layout, size: int, count: int | None) -> Shape:
    if layout is None or shape.rank is None:
        return Shape([count]) + shape if layout is None else UNKNOWN
    old = shape[layout]
    return shape[:layout] + [old // size * count if old and count else None] + shape[layout + 1 :]


def _loop_functions(
    state: list[Output], step: Function, shapes: list[Shape], orders: list[list[int] | None]
) -> tuple[Function, Function]:
    """The state is the position, the number of examples, the arguments of `step`, and a list for each result."""
    graph, size = Graph(step.library.ops), shapes[0][0] or 1
    graph.library = step.library
    given = [add_placeholder(graph, f"state_{i}", t.dtype.base, UNKNOWN).output() for i, t in enumerate(state)]
    (position, total), arguments, lists = given[:2], given[2 : -len(orders)], given[-len(orders) :]
    rows = _add(graph, "Minimum", position + list(range(size)), total - 1)
    batch = [
        _add(graph, "EnsureShape", _add(graph, "GatherV2", x, rows, 0), shape=s) for x, s in zip(arguments, shapes)
    ]
    results, longer = graph.add_op(step.name, [*batch, *arguments[len(batch) :]]).outputs, []
    for result, order, so_far in zip(results, orders, lists):
        if order is None:
            result = _add(graph, "ExpandDims", result, 0)
        elif order != sorted(order):
            result = _add(graph, "Transpose", result, order)
        longer.append(_add(graph, "TensorListPushBack", so_far, result))
    names = (graph.library.unique_name(name) for name in ("map_batch_cond", "map_batch_body"))
    return (
        make_function(graph, next(names), given, [position < total]),
        make_function(graph, next(names), given, [position + size, total, *arguments, *longer]),
    )


def take_over(results: Mapping[Output, Output]) -> None:
    """Each new tensor takes the name of the old, and what only the old ones needed goes."""
    graph = next(iter(results)).graph
    spare = dict.fromkeys(graph.ancestors(results))
    for node in dict.fromkeys(tensor.node for tensor in results):
        outputs = node.outputs[: 1 + max(tensor.index for tensor in results if tensor.node is node)]
        stand_in = next(results[tensor] for tensor in outputs if tensor in results)
        sources = [results.get(t) or (node.inputs[t.index] if node.op == "IdentityN" else stand_in) for t in outputs]
        for edge in node.in_edges:
            if edge.is_control:
                graph.remove_edge(edge)
        graph.redefine(node, *(("Identity", sources) if len(sources) == 1 else ("IdentityN", [sources])))
    named = [node for listener in listeners_of(graph) for node in listener.referenced()]
    others = [node for node in graph.op_nodes() if node not in spare]
    kept = set(graph.ancestors([*named, *others, *results]))
    graph.remove_nodes(node for node in spare if node not in kept)
