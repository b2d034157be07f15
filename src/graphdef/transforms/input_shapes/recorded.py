"""What a model has written down about its shapes, and the nodes that no longer fit."""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir import kinds
from graphdef.ir.attr_checks import OUTPUT_SHAPES
from graphdef.ir.function import called_by
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.model.model import Model
from graphdef.schema.attributes import encode
from graphdef.shapes import Shape
from graphdef.transforms.input_shapes.resizing import UnprovenError


def misfits(nodes: list[Node], old: Facts, new: Facts) -> list[Node]:
    return [node for node in nodes if len(new.problems_of(node)) > len(old.problems_of(node))]


def refuse_misfits(changed: Iterable[Output], old: Facts) -> None:
    graph = old.graph
    new = Inferrer(uses_hints=False).infer(graph)
    for node in misfits(graph.topological_order(graph.descendants(changed)), old, new):
        raise UnprovenError(new.problems_of(node)[0].text)


def record_again(model: Model, changed: Iterable[Output]) -> None:
    """In all that follows from these inputs, and in the signatures."""
    graph = model.graph
    affected, facts = graph.descendants(changed), Inferrer(uses_hints=False).infer(graph)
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
    members = set(affected)
    for signature_def in model.meta.edit().signature_def.values():
        for info in (*signature_def.inputs.values(), *signature_def.outputs.values()):
            if graph.find(info.name.partition(":")[0]) in members:
                info.tensor_shape.CopyFrom(facts.of(graph.tensor(info.name)).shape.to_proto())
