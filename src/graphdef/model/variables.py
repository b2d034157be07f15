"""Which entry of a checkpoint belongs to which variable or table of a graph."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from graphdef.errors import GraphError, InvalidArgumentError, NotFoundError, listed, option, quoted
from graphdef.ir import kinds
from graphdef.ir.function import callee, is_call
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.resources import ResourceId, holds_state, resource_id, resources_of
from graphdef.model import trackables
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.weights import Source, VariableWeights
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array

_RESTORE = ("RestoreV2", "Restore", "RestoreSlice")
_PASSES_ON = ("Identity", "Reshape", "Cast", "RefIdentity")
_MAX_CALLS = 10_000


@dataclass
class Restored:
    """What a saver's restore op fills, by resource id."""

    variables: dict[ResourceId, Source] = field(default_factory=dict)
    tables: dict[ResourceId, tuple[Source, Source]] = field(default_factory=dict)


class Bindings:
    """The saver knows best. A TensorFlow 2 model's object graph knows variables that its saver skips."""

    def __init__(self, meta: MetaGraph, weights: VariableWeights | None) -> None:
        self._meta, self._weights = meta, weights
        self._checkpoint = None if weights is None else weights.checkpoint

    @cached_property
    def restored(self) -> Restored:
        graph = self._meta.graph
        restore_op = graph.find(parse_input(self._meta.proto.saver_def.restore_op_name)[0])
        return _trace(graph.ancestors(restore_op) if restore_op else list(graph.op_nodes()))

    @cached_property
    def object_keys(self) -> dict[int, str]:
        """The checkpoint key of each variable of the object graph."""
        if self._checkpoint is None:
            return {}
        return trackables.keys_of_objects(self._meta.proto.object_graph_def, self._checkpoint)

    @cached_property
    def anonymous_tables(self) -> set[str]:
        """The names of those that tf.saved_model.load makes once, where a plain run would make them anew."""
        meta = self._meta
        tables = [node for node in meta.graph.select(op=kinds.TABLE) if node.op.startswith("Anonymous")]
        loaded = {*meta.captures, *meta.graph.ancestors(meta.init_ops)} if tables else set()
        return {node.name for node in tables if node in loaded or resource_id(node) in self.restored.tables}

    def source(self, variable: Node) -> Source | None:
        """Where the value of a variable is kept. It may be a node of a function, or of a copy of the graph."""
        identity = resource_id(variable)
        if (key := self.object_keys.get(self._objects.get(identity, -1))) is not None:
            return Source(key)
        if identity in self.restored.variables:
            return self.restored.variables[identity]
        if self._checkpoint and not self.restored.variables:  # with no saver, a variable goes by its name
            names = (variable.name, identity[1])
            return next((Source(name) for name in names if name in self._checkpoint.entries), None)
        return None

    def restored_objects(self) -> dict[Node, int]:
        """The object for each variable and table that the saver restores. No call says it once calls are inlined."""
        if self._checkpoint is None:
            return {}
        tables = trackables.keys_of_objects(self._meta.proto.object_graph_def, self._checkpoint, "table")
        objects = {Source(key): id for id, key in self.object_keys.items()}
        objects |= {Source(f"{key}-keys"): id for id, key in tables.items()}
        sources = self.restored.variables | {identity: keys for identity, (keys, _) in self.restored.tables.items()}
        found = ((node, sources.get(resource_id(node))) for node in filter(holds_state, self._meta.graph.op_nodes()))
        return {node: objects[source] for node, source in found if source in objects}

    def value(self, variable: Node) -> Array | None:
        """What the checkpoint holds for a variable node, or None if it is not meant to hold anything."""
        source = None if self._weights is None else self.source(variable)
        if source is None or self._weights is None:
            return None
        if source.key not in self._weights:
            raise NotFoundError(f"The checkpoint has no entry {quoted(source.key)}, from which {variable} is restored")
        array, stored, dtype = (
            self._weights.read(source),
            self._weights.spec(source.key).dtype,
            variable.attrs["dtype"],
        )
        shape = declared_shape(variable)
        if source.is_reshaped and shape.num_elements == array.size:
            array = array.reshape(shape.dims)
        if stored is not dtype and {stored.name, dtype.name} == {"float32", "bfloat16"}:
            return array.astype(dtype.numpy)  # a saver widens bfloat16
        if stored is not dtype or not shape.is_compatible_with(array.shape):
            held = f"{quoted(source.key)} is {stored}{Shape(array.shape)}"
            raise InvalidArgumentError(f"{variable} is {dtype}{shape}, but the checkpoint's {held}")
        return array

    def content(self, variable: Node) -> bytes | None:
        """As `value`, as bytes, if the checkpoint holds exactly the floats that the variable declares."""
        weights, source = self._weights, self.source(variable)
        if weights is None or weights.checkpoint is None or source is None or source.slice_spec:
            return None
        if source.key in weights.assigned or source.key not in weights.checkpoint.entries:
            return None
        is_exact = weights.spec(source.key) == (variable.attrs["dtype"], declared_shape(variable))
        return weights.checkpoint.read_content(source.key) if is_exact else None

    @cached_property
    def _objects(self) -> dict[ResourceId, int]:
        return {resource_id(node): id for node, id in self._meta.captures.items() if node.op in kinds.VARIABLE}


def may_use_checkpoint(meta: MetaGraph) -> bool:
    """Whether it has variables, or tables that a saver could fill."""
    return any(op in kinds.VARIABLE or op in kinds.MUTABLE_TABLE for op in meta.ops_in_use())


def require_values(meta: MetaGraph, weights: VariableWeights | None) -> None:
    """Refuse a model whose checkpoint was not found, if it has variables that loading would not initialise."""
    if weights is not None:
        return
    graph = meta.graph
    lacking = {resource_id(node): node.name for node in graph.select(op=kinds.VARIABLE)}
    initialised = resources_of(graph.ancestors(meta.init_ops)) - Bindings(meta, None).restored.variables.keys()
    if names := [name for identity, name in lacking.items() if identity not in initialised]:
        raise NotFoundError(
            f"The variables {listed(names, 3)} need values, and no checkpoint was found; give {option('checkpoint')}"
        )


def _trace(nodes: list[Node]) -> Restored:
    """Follow restored values to the writes that store them, through calls."""
    found = Restored()
    pending: list[tuple[list[Node], list[Output]]] = [(nodes, [])]
    for _ in range(_MAX_CALLS):
        if not pending:
            break
        nodes, arguments = pending.pop()
        for node in nodes:
            try:
                if is_call(node):
                    function = callee(node)
                    reached = node.graph.library.reachable([function.name], gradients=False)
                    if any(op in other.callees for other in reached for op in _RESTORE):
                        pending.append((list(function.body.op_nodes()), [_origin(t, arguments) for t in node.inputs]))
                elif node.op in ("Assign", "AssignVariableOp") or node.op.startswith("LookupTableImport"):
                    target, *values = (_origin(tensor, arguments) for tensor in node.inputs)
                    sources = list(filter(None, map(_restored_entry, values)))
                    if len(sources) == len(values) == 1:
                        source = replace(sources[0], is_reshaped=node.input_node(1).op == "Reshape")
                        found.variables.setdefault(resource_id(target.node), source)
                    elif len(sources) == 2:
                        found.tables.setdefault(resource_id(target.node), (sources[0], sources[1]))
            except GraphError:
                continue  # a broken part of a saver restores nothing; `check` reports it
    return found


def _origin(tensor: Output, arguments: list[Output]) -> Output:
    for _ in range(tensor.graph.num_nodes):  # a broken graph may have a cycle
        node = tensor.node
        if node.op == kinds.ARGUMENT and node.attrs["index"] < len(arguments):
            return arguments[int(node.attrs["index"])]
        if node.op not in _PASSES_ON:
            break
        tensor = node.input_edge(0).tensor
    return tensor


def _restored_entry(tensor: Output) -> Source | None:
    node = tensor.node
    if node.op not in _RESTORE:
        return None
    key, *spec = (_string_at(source.node, tensor.index) for source in node.inputs[1:])
    return None if key is None or None in spec else Source(key, "".join(map(str, spec)))


def _string_at(node: Node, index: int) -> str | None:
    value = node.attrs.raw("value") if node.op == "Const" else None
    if value is None:
        return None
    strings = node.attrs["value"].ravel() if value.tensor.tensor_content else value.tensor.string_val or [b""]
    text: bytes = strings[min(index, len(strings) - 1)]
    return text.decode("utf-8", "surrogateescape")
