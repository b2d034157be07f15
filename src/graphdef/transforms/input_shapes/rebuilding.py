"""Other input shapes for a graph that was built from a description. It is built again, so nothing is baked in."""

from __future__ import annotations

from collections.abc import Mapping

from graphdef.ir.output import Output
from graphdef.ir.placeholders import InputShapes
from graphdef.model.model import Model
from graphdef.model.signatures import DEFAULT_SIGNATURE
from graphdef.shapes import Shape


def rebuilt(model: Model, input_shapes: InputShapes, old_names: Mapping[str, str] | None = None) -> Model | None:
    """None if it has no description, has been edited since, or a name is not that of an input.

    Weights that were assigned are kept. `old_names` gives the present name of an input that is about to be renamed.
    """
    build = model._origin.rebuild
    if build is None or not input_shapes or DEFAULT_SIGNATURE not in model.signatures:
        return None
    inputs, shapes = model.signatures[DEFAULT_SIGNATURE].inputs, {}
    keys = {name: key for key, tensor in inputs.items() for name in (tensor.name, tensor.node.name)}
    for given, shape in input_shapes.items():
        name = given.name if isinstance(given, Output) else given
        name = (old_names or {}).get(name, name)
        if name not in inputs and name not in keys:
            return None
        shapes[name if name in inputs else keys[name]] = Shape(shape)
    pristine: Model = build({})
    if (model.graph.to_bytes(), model.meta.proto) != (pristine.graph.to_bytes(), pristine.meta.proto):
        return None
    result: Model = build(shapes)
    result.weights.update(model.variables.assigned if model.variables else {})
    return result
