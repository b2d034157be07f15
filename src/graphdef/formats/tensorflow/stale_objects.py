"""Taking out of an object graph what would give the answers from before an edit."""

from __future__ import annotations

from collections.abc import Collection

from graphdef.errors import UnsupportedError, quoted
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.variables import Bindings
from graphdef.model.weights import VariableWeights
from graphdef.proto import Message, SavedObjectGraph


def drop_methods(objects: SavedObjectGraph, stale: Collection[str]) -> list[str]:
    """Detach each method that could run one of these functions. Returns their names, the model's own first."""

    def is_stale(id: int) -> bool:
        saved = objects.nodes[id] if 0 <= id < len(objects.nodes) else None
        names = (
            [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name] if saved else []
        )
        return any(name in stale for name in names)

    dropped = []
    for owner in filter(_has_methods, objects.nodes):
        for index in reversed(range(len(owner.children))):
            if is_stale(owner.children[index].node_id):
                dropped.append(owner.children.pop(index).local_name)
    return list(dict.fromkeys(dropped))


def _has_methods(saved: Message) -> bool:
    """The functions of a table make it and fill it, and signatures are brought up to date."""
    return saved.HasField("user_object") and saved.user_object.identifier != "signature_map"


def drop_keras_identity(objects: SavedObjectGraph) -> bool:
    """Keras would build the model again from its description of the layers. Returns whether there was one."""
    layers = [saved.user_object for saved in objects.nodes if saved.user_object.identifier.startswith("_tf_keras")]
    for layer in layers:
        layer.identifier = "_generic_user_object"
        layer.ClearField("metadata")
    return bool(layers)


def refuse_weights_that_were_copied(meta: MetaGraph, weights: VariableWeights | None) -> None:
    """The model does not read the variables of a layer such as Normalization: tracing has made constants of them."""
    if weights is None or weights.checkpoint is None or not weights.assigned:
        return
    objects = meta.proto.object_graph_def
    captures = [set(concrete.bound_inputs) for concrete in objects.concrete_functions.values()]
    constants = {
        id: node for id, saved in enumerate(objects.nodes) if (node := meta.graph.find(saved.constant.operation))
    }
    slots = {slot.slot_variable_node_id for saved in objects.nodes for slot in saved.slot_variables}
    for id, key in Bindings(meta, weights).object_keys.items() if constants else ():
        if id in slots or key not in weights.assigned or not key.startswith("layer_with_weights"):
            continue
        read_with_it = set[int]().union(*(captured for captured in captures if id in captured))
        old = weights.checkpoint.read(key)
        if (old != weights.assigned[key]).any():
            for node in (constants[other] for other in sorted(constants.keys() - read_with_it)):
                value = node.attrs["value"] if node.op == "Const" else None
                if value is not None and value.dtype == old.dtype and value.tobytes() == old.tobytes():
                    raise UnsupportedError(
                        f"The new value of {quoted(objects.nodes[id].variable.name)} would reach Keras alone: "
                        f"the saved functions read a copy of the old one, in {node}. Give that the new value too"
                    )
