"""The shapes of a model's tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphdef.inference.api import Shapes, infer_shapes
from graphdef.ir import kinds
from graphdef.ir.output import Output
from graphdef.ir.traversal import needed_nodes
from graphdef.model.model import Model
from graphdef.model.selection import TensorSpec, select, shapes_by_input
from graphdef.session.computation import opened_up
from graphdef.shapes import Shape
from graphdef.transforms.input_shapes.rebuilding import rebuilt


def shapes_of(
    model: Model,
    input_shapes: Mapping[str, Shape],
    signature: str | None = None,
    inputs: TensorSpec = None,
    outputs: TensorSpec = None,
) -> tuple[Model, Shapes, list[Output]]:
    """A copy of the model whose placeholders have `input_shapes`, its shapes, and the tensors that were asked about."""
    model = rebuilt(model, input_shapes) or model
    if signature or inputs or outputs or input_shapes:
        model = opened_up(model.copy() if input_shapes else model, signature, inputs, outputs)
    graph = model.graph
    given = shapes_by_input(model.meta, input_shapes, signature)
    for tensor, shape in given.items():
        if tensor.node.op in kinds.PLACEHOLDER:
            tensor.node.attrs["shape"] = shape
    shapes = infer_shapes(graph, given)
    if not (signature or inputs or outputs):
        return model, shapes, list(shapes)
    ends = select(model.meta, signature, inputs, outputs)
    nodes = needed_nodes(graph, ends.outputs.values(), ends.inputs.values())
    return model, shapes, list(dict.fromkeys([*ends.inputs.values(), *(t for node in nodes for t in node.outputs)]))


def describe_shapes(shapes: Shapes, tensors: Iterable[Output]) -> dict[str, dict[str, Any]]:
    return {
        tensor.name: {"dtype": tensor.dtype.name if tensor.dtype.is_known else None, "shape": shapes[tensor].as_list()}
        for tensor in tensors
    }
