"""A signature for a TensorFlow 2 model that was saved with none, from what `loaded(x)` would run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphdef import dtypes
from graphdef.errors import UnsupportedError, counted, listed, located, quoted
from graphdef.ir.names import as_valid_name
from graphdef.ir.node import Node
from graphdef.ir.placeholders import add_placeholder
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.signatures import DEFAULT_SIGNATURE, Signature
from graphdef.model.variables import Bindings
from graphdef.model.weights import VariableWeights
from graphdef.proto import Message, SavedObjectGraph
from graphdef.schema.attributes import FunctionRef
from graphdef.shapes import Shape

_Leaf = tuple[tuple[str, ...], Any]


def has_only_methods(meta: MetaGraph) -> bool:
    """Its top-level graph then holds variables and a saver, and no computation to guess at."""
    return bool(meta.proto.object_graph_def.nodes) and not meta.signatures and not _takes_input(meta)


def _takes_input(meta: MetaGraph) -> bool:
    saver = meta.proto.saver_def.filename_tensor_name
    return any(node.output().name not in (saver, *meta.assets) for node in meta.graph.select(op="Placeholder"))


def add_call_signature(meta: MetaGraph, weights: VariableWeights | None, name: str = DEFAULT_SIGNATURE) -> None:
    graph, objects = meta.graph, meta.proto.object_graph_def
    with located("The model has no signature"):
        function = graph.library[_trace_for_inference(objects)]
        concrete = objects.concrete_functions[function.name]
        specs = [spec for _, spec in _tensors(concrete.canonicalized_input_signature)]
        results = [path for path, _ in _tensors(concrete.output_signature)]
        if (len(specs) + len(concrete.bound_inputs), len(results)) != (len(function.arguments), len(function.results)):
            raise UnsupportedError("its __call__ takes or gives more than plain tensors")
        meta.add_captures(Bindings(meta, weights).restored_objects())
        nodes = {id: node for node, id in meta.captures.items()}
        captured = [nodes.get(id) or _node_for_object(meta, id) for id in concrete.bound_inputs]
    inputs = {}
    for spec, argument in zip(specs, function.arguments):
        key = spec.name if spec.name and spec.name not in inputs else argument.node.name
        node_name, dtype = graph.unique_name(as_valid_name(f"{name}_{key}")), dtypes.from_enum(spec.dtype)
        inputs[key] = add_placeholder(graph, node_name, dtype, Shape.from_proto(spec.shape)).output()
    attrs = {"f": FunctionRef(function.name), "Tout": [tensor.dtype for tensor in function.results]}
    arguments = [*inputs.values(), *(node.output() for node in captured)]
    call = graph.add_op("StatefulPartitionedCall", [arguments], attrs=attrs)
    is_by_key = concrete.output_signature.HasField("dict_value")
    keys = ["/".join(path) if is_by_key else f"output_{index}" for index, path in enumerate(results)]
    meta.signatures[name] = Signature(inputs, dict(zip(keys, call.outputs)))


def _trace_for_inference(objects: SavedObjectGraph) -> str:
    children = {
        c.local_name: objects.nodes[c.node_id] for c in objects.nodes[0].children if 0 <= c.node_id < len(objects.nodes)
    }
    methods = {name: saved.function for name, saved in children.items() if saved.HasField("function")}
    if "__call__" not in methods:
        others = f"; its methods are {listed(methods)}" if methods else ""
        raise UnsupportedError(f"it has no __call__ either{others}. Save it again with signatures=")
    spec, traces = methods["__call__"].function_spec, dict[object, str]()
    argspec = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    names = [value.string_value for _, value in _leaves(argspec["args"])][spec.is_method :] if "args" in argspec else []
    training = {("1", "training"), ("0", str(names.index("training")) if "training" in names else "")}
    for name in filter(objects.concrete_functions.__contains__, methods["__call__"].concrete_functions):
        leaves = list(_leaves(objects.concrete_functions[name].canonicalized_input_signature))
        if not any(path in training and value.bool_value for path, value in leaves):
            traces.setdefault(tuple(_without_name(leaf) for leaf in leaves if leaf[0] not in training), name)
    if len(traces) != 1:
        raise UnsupportedError(
            f"its __call__ was traced for {counted(len(traces), 'kind')} of input in inference, and we need one. "
            "Save it again with signatures="
        )
    return str(*traces.values())


def _without_name(leaf: _Leaf) -> tuple[Any, ...]:
    path, value = leaf
    spec = value.tensor_spec_value
    return (path, spec.dtype, str(Shape.from_proto(spec.shape))) if spec.dtype else (path, value.SerializeToString())


def _node_for_object(meta: MetaGraph, id: int) -> Node:
    objects = meta.proto.object_graph_def.nodes
    if 0 <= id < len(objects) and (node := meta.graph.find(objects[id].constant.operation)):
        return node
    name = objects[id].variable.name if 0 <= id < len(objects) else ""
    raise UnsupportedError(f"its __call__ uses {quoted(name) if name else 'an object'} that its graph does not restore")


def _tensors(structure: Message) -> list[_Leaf]:
    return [
        (path, value.tensor_spec_value) for path, value in _leaves(structure) if value.HasField("tensor_spec_value")
    ]


def _leaves(value: Message, path: tuple[str, ...] = ()) -> Iterator[_Leaf]:
    """In the order in which TensorFlow flattens a structure."""
    kind = value.WhichOneof("kind")
    if kind == "dict_value":
        items = sorted(value.dict_value.fields.items())
    elif kind == "named_tuple_value":
        items = [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    elif kind in ("list_value", "tuple_value"):
        items = [(str(index), item) for index, item in enumerate(getattr(value, kind).values)]
    else:
        yield path, value
        return
    for key, item in items:
        yield from _leaves(item, (*path, key))
