"""Giving a graph the nodes that TensorFlow's loaders run: its saver and its init op."""

from __future__ import annotations

from collections.abc import Mapping

from graphdef.errors import NotFoundError
from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model
from graphdef.model.variables import Bindings
from graphdef.model.weights import Source
from graphdef.proto import SaverDef, VariableDef, binary


def loadable(model: Model) -> Model:
    """The model, or a copy that has the saver and the init op which only a SavedModel must have."""
    if model.format == "saved_model" or len(model.meta_graphs) > 1:
        return model
    meta = model.meta
    lacks_init_op = meta.init_ops and not meta.has_declared_init_op
    lacks_saver = model.variables is None or not meta.proto.HasField("saver_def")
    if not lacks_init_op and not (lacks_saver and meta.graph.select(op=kinds.VARIABLE)):
        return model
    model = model.copy()
    add_missing_saver(model)
    if lacks_init_op:
        name = model.graph.unique_name("init_on_load")
        model.meta.set_init_op(model.graph.add_op("NoOp", [], name=name, control_inputs=model.meta.init_ops))
    return model


def add_missing_saver(model: Model) -> None:
    """A SavedModel's variables are restored by its saver. A bare graph that was given a checkpoint has none."""
    meta, bindings = model.meta, Bindings(model.meta, model.variables)
    variables = meta.graph.select(op=kinds.VARIABLE)
    if model.variables is None:
        if bindings.restored.variables:
            raise NotFoundError("A SavedModel needs the values of its variables; give --checkpoint")
    elif not meta.proto.HasField("saver_def"):
        sources = {node: source for node in variables if (source := bindings.source(node))}
        if sources:
            add_saver(meta, sources)


def add_saver(meta: MetaGraph, sources: Mapping[Node, Source]) -> None:
    """Add a saver that keeps each variable node in its source, and list the variables for TensorFlow's loaders."""
    graph, scope = meta.graph, meta.graph.unique_name("save")
    names, slices = [source.key for source in sources.values()], [source.slice_spec for source in sources.values()]

    def add(op: str, inputs: list[object], name: str, after: list[Node] | None = None, **attrs: object) -> Node:
        name = graph.unique_name(f"{scope}/{name}")
        return graph.add_op(op, inputs, name=name, attrs=attrs, control_inputs=after or ())

    prefix = add("PlaceholderWithDefault", ["model"], "filename", shape=[])
    restored = add("RestoreV2", [prefix, names, slices], "RestoreV2", dtypes=[node.attrs["dtype"] for node in sources])
    reads, assigns, listing = [], [], []
    for variable, value in zip(sources, restored.outputs):
        is_resource = variable.op not in kinds.REF_VARIABLE
        if is_resource:
            reads.append(add("ReadVariableOp", [variable], "read", dtype=value.dtype))
            assigns.append(add("AssignVariableOp", [variable, value], "assign"))
        else:
            reads.append(add("Identity", [variable], "read"))
            assigns.append(add("Assign", [variable, value], "assign", validate_shape=False))
        listing.append(
            VariableDef(
                variable_name=variable.output().name,
                initializer_name=assigns[-1].name,
                snapshot_name=reads[-1].output().name,
                is_resource=is_resource,
                trainable=value.dtype.is_floating,
            )
        )
    written = add("SaveV2", [prefix, names, slices, reads], "SaveV2")
    saver = SaverDef(
        filename_tensor_name=prefix.output().name,
        save_tensor_name=add("Identity", [prefix], "saved", [written]).output().name,
        restore_op_name=add("NoOp", [], "restore_all", assigns).name,
        version=2,
    )
    proto = meta.edit()
    proto.saver_def.CopyFrom(saver)
    proto.collection_def["variables"].bytes_list.value[:] = map(binary.encode, listing)
