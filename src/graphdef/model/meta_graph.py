"""One graph with what a MetaGraphDef says about it: tags, signatures, collections, saver and assets."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from graphdef.errors import FormatError, GraphWarning
from graphdef.ir import kinds, protos
from graphdef.ir.custom_gradients import StoredGradient, registered_gradients, stored_gradients
from graphdef.ir.graph import Graph
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.listeners import Listener
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.model import references
from graphdef.model.history import History, Rename
from graphdef.model.references import References
from graphdef.model.signatures import Signatures
from graphdef.proto import MetaGraphDef, SavedObjectGraph, VariableDef, binary
from graphdef.schema.registry import OpRegistry

SERVE = "serve"
INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
TABLE_INITIALIZERS = "table_initializer"
LOCAL_VARIABLES = "local_variables"
TABLE_INIT_NODE = "init_all_tables"


class MetaGraph(Listener):
    """It listens to its graph, so its references follow renames, replacements and removals."""

    def __init__(self, graph: Graph, proto: MetaGraphDef | None = None) -> None:
        self.graph = graph
        self.signatures = Signatures(self)
        self._proto = MetaGraphDef(graph_def={}) if proto is None else proto
        self._references: References | None = None
        self._was_edited = False
        self._captures: dict[int, int] = {}
        self.history = History()
        self.listen_to(graph)

    @classmethod
    def adopt(cls, proto: MetaGraphDef, ops: OpRegistry | None = None) -> MetaGraph:
        """Take a message apart. Its own list of ops supplies the signatures of custom ops."""
        custom = [op for op in proto.meta_info_def.stripped_op_list.op if op.name not in (ops or OpRegistry())]
        if custom:
            functions = {function.signature.name for function in proto.graph_def.library.function}
            ops = ops.copy() if ops else OpRegistry()
            for op in custom:
                if op.name not in functions and op.name not in ops:
                    ops.register_proto(op)
        has_graph = proto.HasField("graph_def")
        graph = protos.adopt(proto.graph_def if has_graph else MetaGraphDef().graph_def, ops)
        proto.ClearField("graph_def")
        if has_graph:
            proto.graph_def.SetInParent()
        meta = cls(graph, proto)
        meta._find_captures()
        stored_gradients(graph.library).update(_gradients_in(graph.library, proto.object_graph_def))
        meta.history = meta.history.from_here(graph, proto)
        return meta

    def _find_captures(self) -> None:
        """The last inputs of a call are the objects that its function has captured."""
        concrete_functions = self._proto.object_graph_def.concrete_functions
        for call in self.graph.select(op=kinds.CALL) if concrete_functions else ():
            function = call.attrs.raw("f")
            if function is not None and function.func.name in concrete_functions:
                objects = concrete_functions[function.func.name].bound_inputs
                first = call.num_inputs - len(objects)
                for edge in call.in_edges:
                    if 0 <= edge.dst_input - first < len(objects) and edge.src_output == 0 and edge.src.op != "Const":
                        self._captures[edge.src.id] = objects[edge.dst_input - first]

    @property
    def captures(self) -> dict[Node, int]:
        """The variables, tables and assets of the top-level graph that stand for objects of the object graph."""
        nodes = ((self.graph.find_node_id(id), object_id) for id, object_id in self._captures.items())
        return {node: id for node, id in nodes if node is not None and node.op != "Const"}

    def add_captures(self, more: Mapping[Node, int]) -> None:
        self._captures = {node.id: id for node, id in more.items()} | self._captures

    @property
    def is_edited(self) -> bool:
        return self._was_edited or self.graph.is_edited

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """Edits made inside it change no result, and so make nothing stale."""
        self.history = self.history.up_to_now(self.graph, self.proto)
        yield
        self.history = self.history.from_here(self.graph, self.proto)

    @contextmanager
    def editing_everywhere(self) -> Iterator[None]:
        """Edits made inside it are made to all functions alike, so methods and signatures stay in step."""
        with self.keeping_results():
            before = self.graph.revision, self.graph.library.revision
            yield
        if before != (self.graph.revision, self.graph.library.revision):
            self.history = replace(self.history, has_new_results=True)

    @property
    def proto(self) -> MetaGraphDef:
        """All but the graph. Read it only."""
        if self._references:
            self._references.flush()
        return self._proto

    def edit(self) -> MetaGraphDef:
        """As `proto`, to be changed before the graph next is."""
        proto, self._references, self._was_edited = self.proto, None, True
        return proto

    def write_into(self, proto: MetaGraphDef) -> None:
        proto.CopyFrom(self.proto)
        if self.proto.HasField("graph_def") or self.graph.num_op_nodes:
            protos.write_into(self.graph, proto.graph_def)
        if self.is_edited or not self.proto.HasField("meta_info_def"):
            self._list_custom_ops(proto)
        if self.is_edited:
            _drop_empty_init_op(proto)

    def _list_custom_ops(self, proto: MetaGraphDef) -> None:
        listed = {op.name for op in proto.meta_info_def.stripped_op_list.op}
        for name in sorted(set(self.graph.ops.custom) & self.ops_in_use() - listed) if self.graph.ops.custom else ():
            proto.meta_info_def.stripped_op_list.op.append(self.graph.ops[name].proto)

    def ops_in_use(self) -> set[str]:
        """The ops of the graph and of all its functions."""
        library = self.graph.library
        ops = {node.op for node in self.graph.op_nodes()}
        ops.update(proto.op for function in library for proto in function.node_protos)
        return {op for op in ops if op not in library or op in self.graph.ops}

    def copy(self) -> MetaGraph:
        return _restore(self.graph.copy(), self.proto, self._captures, self._was_edited, self.history)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.graph, binary.encode(self.proto), self._captures, self._was_edited, self.history)

    @property
    def tags(self) -> list[str]:
        return list(self.proto.meta_info_def.tags)

    def collection(self, key: str) -> list[str]:
        """The node and tensor names in a collection."""
        collections = self.proto.collection_def
        return list(collections[key].node_list.value) if key in collections else []

    @property
    def has_declared_init_op(self) -> bool:
        """Whether TensorFlow's loaders know of `init_ops`."""
        return INIT_SIGNATURE in self.proto.signature_def or any(map(self.collection, INIT_COLLECTIONS))

    @property
    def init_ops(self) -> list[Node]:
        """What must run once after the variables are restored, such as the initialisers of tables."""
        signatures = self.proto.signature_def
        infos = signatures[INIT_SIGNATURE].outputs.values() if INIT_SIGNATURE in signatures else ()
        candidates = ([info.name for info in infos], *map(self.collection, INIT_COLLECTIONS))
        # With no init op, tf.saved_model.load initialises the tables and the local variables.
        by_default = self.collection(TABLE_INITIALIZERS) or [TABLE_INIT_NODE]
        names = next(filter(None, candidates), None) or [*self._local_initialisers(), *by_default]
        return list(filter(None, (self.graph.find(parse_input(name)[0]) for name in dict.fromkeys(names))))

    def _local_initialisers(self) -> list[str]:
        collections = self.proto.collection_def
        listed = collections[LOCAL_VARIABLES].bytes_list.value if LOCAL_VARIABLES in collections else ()
        try:
            return [binary.decode(VariableDef, variable).initializer_name for variable in listed]
        except FormatError:
            return []  # a collection of the user's own under the usual key

    @property
    def assets(self) -> dict[str, str]:
        """For each tensor that is fed the path of an asset, the asset's file name."""
        return assets_of(self.proto)

    def add_asset(self, tensor: Output, filename: str) -> None:
        self.edit().asset_file_def.add(tensor_info={"name": tensor.name}, filename=filename)

    def set_init_op(self, node: Node) -> None:
        proto = self.edit()
        proto.signature_def.pop(INIT_SIGNATURE, None)
        proto.collection_def.pop(INIT_COLLECTIONS[1], None)
        proto.collection_def[INIT_COLLECTIONS[0]].node_list.value[:] = [node.name]

    def note_new_results(self, signatures: Iterable[str]) -> None:
        """These now give results that the model's methods do not."""
        self.history = self.history.up_to_now(self.graph, self.proto, list(signatures))

    def note_rename(self, signature: str, side: str | None, old: str, new: str) -> None:
        self.history = self.history.with_rename(Rename(signature, side, old, new))

    # Following the graph

    @property
    def references(self) -> References:
        if self._references is None:
            self._references = References(self._proto)
        return self._references

    def referenced(self) -> list[Node]:
        names = {parse_input(name)[0] for entry in self.references.entries for name in entry.names()}
        return list(filter(None, map(self.graph.find, sorted(names))))

    def renamed(self, node: Node, old_name: str) -> None:
        self.references.rename(old_name, node.name)

    def replaced(self, old: Output, new: Output) -> None:
        self.references.redirect((old.node.name, old.index), new.name)

    def removed(self, node: Node) -> None:
        for entry in self.references.remove(node.name):
            if not entry.label.startswith("collection"):
                warnings.warn(f"Removing {node} also removed {entry.label}", GraphWarning, stacklevel=3)


def _gradients_in(library: FunctionLibrary, objects: SavedObjectGraph) -> dict[str, StoredGradient]:
    """The object graph says what each has captured, and for which inputs it gives a gradient."""
    functions, found = objects.concrete_functions, {}
    entries = [entry for entry in registered_gradients(library) if entry.gradient_func in functions]
    places: dict[int, dict[str, str | int]] = {}
    for name, concrete in functions.items() if entries else ():
        for position, id in enumerate(concrete.bound_inputs, -len(concrete.bound_inputs)):
            tensor = objects.nodes[id].captured_tensor if 0 <= id < len(objects.nodes) else None
            place = {tensor.concrete_function: tensor.name} if tensor and tensor.name else {name: position}
            places.setdefault(id, {}).update(place)
    for entry in entries:
        concrete = functions[entry.gradient_func]
        results = enumerate(concrete.output_signature.list_value.values)
        inputs = tuple(index for index, result in results if not result.HasField("none_value"))
        captures = tuple(places[id] for id in concrete.bound_inputs)
        found[entry.registered_op_type] = StoredGradient(entry.gradient_func, captures, inputs)
    return found


def assets_of(proto: MetaGraphDef) -> dict[str, str]:
    assets, collections = list(proto.asset_file_def), proto.collection_def
    if not assets and references.ASSETS_COLLECTION in collections:
        assets = list(map(references.unpack_asset, collections[references.ASSETS_COLLECTION].any_list.value))
    return {asset.tensor_info.name: asset.filename for asset in assets}


def _drop_empty_init_op(proto: MetaGraphDef) -> None:
    """TensorFlow's loaders refuse a declaration whose node was removed."""
    if INIT_SIGNATURE in proto.signature_def and not proto.signature_def[INIT_SIGNATURE].outputs:
        del proto.signature_def[INIT_SIGNATURE]
    for key in INIT_COLLECTIONS:
        if key in proto.collection_def and not proto.collection_def[key].node_list.value:
            del proto.collection_def[key]


def _restore(graph: Graph, proto: object, captures: dict[int, int], was_edited: bool, history: History) -> MetaGraph:
    meta = MetaGraph(graph, binary.own(MetaGraphDef, proto))
    meta._captures, meta._was_edited, meta.history = captures, was_edited, history
    return meta
