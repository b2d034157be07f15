"""Giving a graph the nodes that TensorFlow's loaders run: its saver and its init op."""

from __future__ import annotations

from collections.abc import Mapping

from graphdef import dtypes
from graphdef.errors import UnsupportedError
from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.ir.output import Output, move_uses
from graphdef.model.meta_graph import LOCAL_VARIABLES, MetaGraph
from graphdef.model.model import Model, holds
from graphdef.model.origin import Holds
from graphdef.model.variables import Bindings, require_values
from graphdef.model.weights import Source
from graphdef.proto import SaverDef, VariableDef, binary


def loadable(model: Model) -> Model:
    """The model, or a copy that has the saver and the init op which only a SavedModel must have."""
    if holds(model, Holds.STATE) or len(model.meta_graphs) > 1:
        return model
    meta = model.meta
    require_values(meta, model.variables)
    lacks_init_op = meta.init_ops and not meta.has_declared_init_op
    lacks_saver = not meta.proto.HasField("saver_def") and meta.graph.select(op=kinds.VARIABLE)
    if not (lacks_init_op or lacks_saver or _paths_in_signatures(meta)):
        return model
    model = model.copy()
    add_missing_saver(model)
    meta, graph = model.meta, model.graph
    assignments = [_hand_over_path(meta, path) for path in _paths_in_signatures(meta)]
    if lacks_init_op or assignments:
        name = graph.unique_name("init_on_load")
        meta.set_init_op(graph.add_op("NoOp", [], name=name, control_inputs=[*meta.init_ops, *assignments]))
    return model


def _served_nodes(meta: MetaGraph) -> list[Node]:
    return meta.graph.ancestors(
        tensor for signature in meta.signatures.values() for tensor in signature.outputs.values()
    )


def _paths_in_signatures(meta: MetaGraph) -> list[Output]:
    if not (assets := meta.assets):
        return []
    return [node.output() for node in _served_nodes(meta) if f"{node.name}:0" in assets]


def _hand_over_path(meta: MetaGraph, path: Output) -> Node:
    """A loader feeds the path of an asset to the init op alone. So that stores it in a variable, for the signatures."""
    graph, name = meta.graph, meta.graph.unique_name(f"{path.node.name}/path")
    initialising = set(graph.ancestors(meta.init_ops))
    variable = graph.add_op("VarHandleOp", name=name, attrs={"dtype": dtypes.string, "shape": [], "shared_name": name})
    assign = graph.add_op("AssignVariableOp", [variable, path], name=graph.unique_name(f"{name}/assign"))
    read = graph.add_op(
        "ReadVariableOp", [variable], name=graph.unique_name(f"{name}/read"), attrs={"dtype": dtypes.string}
    )
    shared = (initialising & set(_served_nodes(meta))).intersection(graph.descendants(path)) - {path.node}
    if shared:
        raise UnsupportedError(f"{min(shared, key=str)} uses the path of an asset both on loading and in a signature")
    move_uses(path, read.output(), keep=[assign, *initialising])
    listing = VariableDef(
        variable_name=variable.output().name,
        initializer_name=assign.name,
        snapshot_name=read.output().name,
        is_resource=True,
    )
    meta.edit().collection_def[LOCAL_VARIABLES].bytes_list.value.append(binary.encode(listing))
    return assign


def add_missing_saver(model: Model) -> None:
    """A SavedModel's variables are restored by its saver. A bare graph that was given a checkpoint has none."""
    meta, bindings = model.meta, Bindings(model.meta, model.variables)
    if model.variables is not None and not meta.proto.HasField("saver_def"):
        sources = {node: source for node in meta.graph.select(op=kinds.VARIABLE) if (source := bindings.source(node))}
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
