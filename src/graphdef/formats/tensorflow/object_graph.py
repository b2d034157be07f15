"""Keeping a TensorFlow 2 SavedModel's object graph true to its signatures.

The Session loader runs the SignatureDefs on the top-level graph. `tf.saved_model.load` looks at neither: it calls
the functions that the object graph names. After an edit, a signature that is no longer just such a call gets a new
function, made from the top-level graph.
"""

from __future__ import annotations

import warnings

from graphdef.errors import GraphError, GraphWarning, NotFoundError, UnsupportedError, listed, quoted
from graphdef.formats.tensorflow import stale_objects
from graphdef.ir import kinds
from graphdef.ir.names import as_valid_name
from graphdef.ir.outlining import make_function
from graphdef.ir.output import Output
from graphdef.ir.traversal import needed_nodes
from graphdef.model.meta_graph import INIT_COLLECTIONS, INIT_SIGNATURE, MetaGraph
from graphdef.model.signatures import Signature, known_shape
from graphdef.model.variables import Bindings
from graphdef.model.weights import VariableWeights
from graphdef.proto import Message, MetaGraphDef, SavedObjectGraph, StructuredValue
from graphdef.schema.attributes import encode

_SIGNATURES = "signatures"


def bring_up_to_date(meta: MetaGraph, weights: VariableWeights | None, proto: MetaGraphDef) -> bool:
    """Update `proto`, which has just been written from `meta`. Returns whether Keras's description still holds."""
    if not proto.HasField("object_graph_def"):
        return True
    stale_objects.refuse_weights_that_were_copied(meta, weights)
    if not meta.is_edited:
        return True
    work, objects = meta.copy(), proto.object_graph_def
    history = meta.history.up_to_now(meta.graph, meta.proto)
    try:
        work.add_captures(Bindings(work, weights).restored_objects())
        _check_what_objects_name(work, objects)
        _check_initialisers(work, objects)
        _update_signatures(work, objects)
    except GraphError as error:
        _leave_out(meta, proto)
        message = f"The object graph is left out, so tf.saved_model.load gives only the signatures: {error}"
        warnings.warn(message, GraphWarning, 6)
        return False
    proto.graph_def.library.CopyFrom(work.graph.library.to_proto())
    methods = stale_objects.drop_methods(objects, history.stale_functions)
    left_out = [f"the methods {listed(methods, 3)}"] if methods else []
    if history.has_new_results and stale_objects.drop_keras_identity(objects):
        left_out.append("the description from which Keras builds the model")
    if left_out:
        message = (
            f"The signatures have the edit. What would give the old answers is left out: {', and '.join(left_out)}"
        )
        warnings.warn(message, GraphWarning, 6)
    return not history.has_new_results


def _leave_out(meta: MetaGraph, proto: MetaGraphDef) -> None:
    """With no object graph, tf.saved_model.load reads the model as the Session loader does."""
    proto.ClearField("object_graph_def")
    if INIT_SIGNATURE in proto.signature_def:  # it would then take this for a signature, and not feed its assets
        del proto.signature_def[INIT_SIGNATURE]
        for node in meta.init_ops[:1]:
            proto.collection_def[INIT_COLLECTIONS[0]].node_list.value[:] = [node.name]


def _check_what_objects_name(meta: MetaGraph, objects: SavedObjectGraph) -> None:
    for name in objects.concrete_functions:
        meta.graph.library[name]
    for node in objects.nodes:
        if node.HasField("constant"):
            meta.graph[node.constant.operation]
        if node.HasField("asset") and node.asset.asset_file_def_index >= len(meta.proto.asset_file_def):
            raise NotFoundError("an asset that it needs was removed")


def _check_initialisers(meta: MetaGraph, objects: SavedObjectGraph) -> None:
    """The objects fill their tables by themselves, from what their functions have captured."""
    captures = meta.captures
    for call in meta.graph.ancestors(meta.init_ops):
        name = call.attrs["f"].name if call.op in kinds.CALL else ""
        bound = objects.concrete_functions[name].bound_inputs if name in objects.concrete_functions else ()
        for tensor, id in zip(reversed(call.inputs), reversed(bound)):
            constant = objects.nodes[id].constant.operation if 0 <= id < len(objects.nodes) else ""
            if tensor.node not in captures and tensor.node.name != constant:
                raise UnsupportedError(f"an initialiser reads {tensor.node}, which none of its objects stands for")


def _update_signatures(meta: MetaGraph, objects: SavedObjectGraph) -> None:
    if not objects.nodes:
        raise NotFoundError("it has no root")
    children = _signature_map(objects).children
    existing = {child.local_name: child.node_id for child in children if 0 <= child.node_id < len(objects.nodes)}
    del children[:]
    for name, signature in meta.signatures.items():
        candidates = [existing[name]] if name in existing else []
        candidates += existing.values()  # it may have been renamed
        id = next((id for id in candidates if _is_plain_call(meta, name, signature, objects, objects.nodes[id])), None)
        children.add(local_name=name, node_id=_add_function(meta, name, signature, objects) if id is None else id)


def _signature_map(objects: SavedObjectGraph) -> Message:
    root = objects.nodes[0]
    id = next((child.node_id for child in root.children if child.local_name == _SIGNATURES), -1)
    if not 0 <= id < len(objects.nodes):
        id = len(objects.nodes)
        root.children.add(local_name=_SIGNATURES, node_id=id)
        objects.nodes.add(user_object={"identifier": "signature_map", "version": {"producer": 1, "min_consumer": 1}})
    signature_map: Message = objects.nodes[id]
    return signature_map


def _is_plain_call(meta: MetaGraph, key: str, signature: Signature, objects: SavedObjectGraph, node: Message) -> bool:
    """Whether the signature does nothing but call the function of the object `node`, under the same keys."""
    name, keywords = node.bare_concrete_function.concrete_function_name, node.bare_concrete_function.argument_keywords
    outputs = list(signature.outputs.values())
    if name not in objects.concrete_functions or not outputs or sorted(keywords) != sorted(signature.inputs):
        return False
    call, concrete = outputs[0].node, objects.concrete_functions[name]
    if call.op not in kinds.CALL or call.attrs["f"].name != name or call.control_inputs or outputs != call.outputs:
        return False
    given, captured = call.inputs[: len(keywords)], call.inputs[len(keywords) :]
    arguments = meta.graph.library[name].arguments
    return (
        sorted(concrete.output_signature.dict_value.fields) == sorted(meta.proto.signature_def[key].outputs)
        and given == [signature.inputs[keyword] for keyword in keywords]
        and all(known_shape(ours) == known_shape(theirs) for ours, theirs in zip(given, arguments))
        and [meta.captures.get(tensor.node) for tensor in captured] == list(concrete.bound_inputs)
    )


def _add_function(meta: MetaGraph, name: str, signature: Signature, objects: SavedObjectGraph) -> int:
    graph, captures, assets = meta.graph, meta.captures, meta.assets
    inputs, outputs = dict(sorted(signature.inputs.items())), dict(signature.outputs)
    stops = [*inputs.values(), *(node.output() for node in captures)]
    needed = needed_nodes(graph, outputs.values(), stops)
    for node in needed:
        if node.op in kinds.VARIABLE or node.op in kinds.TABLE or f"{node.name}:0" in assets:
            raise UnsupportedError(f"signature {quoted(name)} needs {node}, which none of its objects stands for")
    read = {tensor for node in needed for tensor in node.inputs} | set(outputs.values())
    captured = [node.output() for node in captures if node.output() in read and node.output() not in inputs.values()]

    function_name = graph.library.unique_name(f"__inference_signature_{as_valid_name(name).replace('/', '_')}_edited")
    function = make_function(graph, function_name, [*inputs.values(), *captured], outputs.values())
    for key, tensor, argument in zip(inputs, inputs.values(), function.arguments):
        argument.node.attrs["_user_specified_name"] = key
        argument.node.attrs["_output_shapes"] = encode([known_shape(tensor)], "list(shape)")

    concrete = objects.concrete_functions[function_name]
    concrete.bound_inputs.extend(captures[tensor.node] for tensor in captured)
    no_positional = StructuredValue(tuple_value={})
    concrete.canonicalized_input_signature.tuple_value.values.extend([no_positional, _specs(inputs)])
    concrete.output_signature.CopyFrom(_output_specs(meta, name))
    bare = objects.nodes.add().bare_concrete_function
    bare.concrete_function_name = function_name
    bare.argument_keywords.extend(inputs)
    bare.allowed_positional_arguments = int(len(inputs) == 1)
    return len(objects.nodes) - 1


def _specs(tensors: dict[str, Output]) -> StructuredValue:
    specs = StructuredValue(dict_value={})
    for key, tensor in tensors.items():
        spec = specs.dict_value.fields[key].tensor_spec_value
        spec.name, spec.dtype = key, tensor.dtype.base.enum
        spec.shape.CopyFrom(known_shape(tensor).to_proto())
    return specs


def _output_specs(meta: MetaGraph, name: str) -> StructuredValue:
    """A sparse or ragged result comes back as one, and not in its parts."""
    infos, tensors = meta.proto.signature_def[name].outputs, meta.signatures[name].outputs
    specs = _specs({key: tensors[key] for key in infos if infos[key].name})
    for key, info in infos.items():
        spec = specs.dict_value.fields[key].type_spec_value
        if info.HasField("composite_tensor"):
            spec.CopyFrom(info.composite_tensor.type_spec)
        elif info.HasField("coo_sparse"):
            spec.type_spec_class, spec.type_spec_class_name = spec.SPARSE_TENSOR_SPEC, "SparseTensorSpec"
            spec.type_state.tuple_value.values.add(tensor_shape_value=info.tensor_shape)
            spec.type_state.tuple_value.values.add(tensor_dtype_value=info.dtype)
    return specs
