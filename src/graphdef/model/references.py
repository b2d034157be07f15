"""The places in a MetaGraphDef that name nodes and tensors, kept in step with the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from graphdef import proto
from graphdef.errors import FormatError
from graphdef.ir.names import parse_input
from graphdef.proto import Message, MetaGraphDef, binary
from graphdef.shapes import UNKNOWN

ASSETS_COLLECTION = "saved_model_assets"

# Collections of serialised messages do not say of which type.
_VARIABLE_COLLECTIONS = (
    "variables trainable_variables local_variables model_variables metric_variables moving_average_variables "
    "global_step trainable_resource_variables"
)
_COLLECTION_TYPES: dict[str, type[Message]] = {
    **dict.fromkeys(_VARIABLE_COLLECTIONS.split(), proto.VariableDef),
    "while_context": proto.WhileContextDef,
    "cond_context": proto.CondContextDef,
    "queue_runners": proto.QueueRunnerDef,
    "savers": proto.SaverDef,
}
_NAME_FIELDS = {
    "TensorInfo": "name",
    "CooSparse": "values_tensor_name indices_tensor_name dense_shape_tensor_name",
    "NodeList": "value",
    "SaverDef": "filename_tensor_name save_tensor_name restore_op_name",
    "VariableDef": "variable_name initial_value_name initializer_name snapshot_name",
    "QueueRunnerDef": "queue_name enqueue_op_name close_op_name cancel_op_name",
    "CondContextDef": "pred_name pivot_name",
    "WhileContextDef": "pivot_name pivot_for_pred_name pivot_for_body_name loop_exit_names loop_enter_names "
    "maximum_iterations_name",
    "SavedConstant": "operation",
    "ValuesDef": "values external_values",
}


@dataclass(eq=False)
class Entry:
    """One item that stands or falls as a whole: a signature's tensor, a variable, the saver, an asset."""

    label: str
    message: Message
    is_dropped: bool = False

    def names(self) -> list[str]:
        return [name for holder, field in _name_fields(self.message) for name in _get(holder, field) if name]


class References:
    """Follows renames and removals in time proportional to the references affected."""

    def __init__(self, meta: MetaGraphDef) -> None:
        self._meta = meta
        self._groups: list[tuple[list[Entry], Callable[[list[Entry]], None]]] = []
        self._entries_naming: dict[str, list[Entry]] = {}
        self._changed: set[Entry] = set()
        self._collect()
        for entries, _ in self._groups:
            for entry in entries:
                for node in {parse_input(name)[0] for name in entry.names()}:
                    self._entries_naming.setdefault(node, []).append(entry)

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries, _ in self._groups for entry in entries if not entry.is_dropped]

    def rename(self, old: str, new: str) -> None:
        entries = self._entries_naming.pop(old, [])
        self._entries_naming.setdefault(new, []).extend(entries)
        for entry in entries:
            self._rewrite(entry, lambda name: new + name[len(old) :] if parse_input(name)[0] == old else name)

    def redirect(self, old: tuple[str, int], new: str) -> None:
        """Make the signatures' results and the collections that list the tensor `old` name the tensor `new`."""
        for entry in list(self._entries_naming.get(old[0], ())):
            is_output = entry.label.startswith("output") and "signature '__saved_model_" not in entry.label
            is_result = is_output or entry.message.DESCRIPTOR.name == "NodeList"
            # With no index, a signature names output 0, but a collection names the node.
            if is_result and old in (parse_input(name) for name in entry.names() if is_output or ":" in name):
                self._rewrite(entry, lambda name: new if parse_input(name) == old else name)
                self._entries_naming.setdefault(parse_input(new)[0], []).append(entry)
                if is_output and entry.message.HasField("tensor_shape"):
                    entry.message.tensor_shape.CopyFrom(UNKNOWN.to_proto())  # it described the old tensor

    def remove(self, node: str) -> list[Entry]:
        """Returns the entries that cannot do without the node, and are dropped."""
        dropped = []
        for entry in self._entries_naming.pop(node, ()):
            for holder, field in _name_fields(entry.message):
                kept = [name for name in _get(holder, field) if parse_input(name)[0] != node]
                if entry.is_dropped or kept == _get(holder, field):
                    continue
                self._changed.add(entry)
                if field == "values":
                    holder.values[:] = kept
                elif field == "external_values":
                    for pair in list(holder.external_values.items()):
                        if node in (parse_input(name)[0] for name in pair):
                            del holder.external_values[pair[0]]
                elif field in ("initial_value_name", "maximum_iterations_name"):
                    holder.ClearField(field)
                else:
                    entry.is_dropped = True
                    dropped.append(entry)
        return dropped

    def _rewrite(self, entry: Entry, change: Callable[[str], str]) -> None:
        self._changed.add(entry)
        for holder, field in _name_fields(entry.message):
            names = [change(name) for name in _get(holder, field)]
            if names == _get(holder, field):
                continue
            if field == "external_values":
                holder.ClearField(field)
                holder.external_values.update(dict(zip(names[::2], names[1::2])))
            elif isinstance(getattr(holder, field), str):
                setattr(holder, field, names[0])
            else:
                getattr(holder, field)[:] = names

    def flush(self) -> None:
        """Write the changes into the MetaGraphDef."""
        if self._changed:
            for entries, store in self._groups:
                if not self._changed.isdisjoint(entries):
                    store([entry for entry in entries if not entry.is_dropped])
            self._changed.clear()

    # Each group is a list of entries, copied out of the message, and a way to put those that are left back.

    def _collect(self) -> None:
        meta = self._meta
        for name, signature in meta.signature_def.items():
            for side, tensors in (("input", signature.inputs), ("output", signature.outputs)):
                self._collect_tensors(side, name, tensors)
        if meta.HasField("saver_def"):
            self._groups.append(([Entry("the saver", binary.clone(meta.saver_def))], self._store_saver))
        for node in meta.object_graph_def.nodes:
            if node.HasField("constant"):  # changed in place; saving notices if the node has gone
                self._groups.append(([Entry("a constant of the object graph", node.constant)], lambda entries: None))
        self._collect_list("an asset", meta.asset_file_def, binary.clone, lambda message: message)
        for key, collection in meta.collection_def.items():
            label = f"collection {key!r}"
            if collection.HasField("node_list"):
                self._collect_list(label, collection.node_list.value, _list_of_one, _only_name)
            elif key == ASSETS_COLLECTION:
                self._collect_list("an asset", collection.any_list.value, unpack_asset, pack_asset)
            elif key in _COLLECTION_TYPES:
                self._collect_list(label, collection.bytes_list.value, _COLLECTION_TYPES[key], binary.encode)

    def _collect_tensors(self, side: str, signature: str, tensors: Any) -> None:
        keys = {Entry(f"{side} {k!r} of signature {signature!r}", binary.clone(v)): k for k, v in tensors.items()}

        def store(entries: list[Entry]) -> None:
            tensors.clear()
            for entry in entries:
                tensors[keys[entry]].CopyFrom(entry.message)

        self._groups.append((list(keys), store))

    def _store_saver(self, entries: list[Entry]) -> None:
        self._meta.ClearField("saver_def")
        for entry in entries:
            self._meta.saver_def.CopyFrom(entry.message)

    def _collect_list(self, label: str, items: Any, decode: Any, encode: Callable[[Any], Any]) -> None:
        def store(entries: list[Entry]) -> None:
            del items[:]
            items.extend([encode(entry.message) for entry in entries])

        try:
            messages = [binary.decode(decode, item) if isinstance(decode, type) else decode(item) for item in items]
        except FormatError:
            return  # a collection of the user's own under a usual key
        self._groups.append(([Entry(label, message) for message in messages], store))


def _list_of_one(name: str) -> Any:
    return proto.CollectionDef(node_list={"value": [name]}).node_list


def _only_name(node_list: Message) -> str:
    name: str = node_list.value[0]
    return name


def unpack_asset(packed: Message) -> proto.AssetFileDef:
    return binary.decode(proto.AssetFileDef, packed.value)


def pack_asset(asset: proto.AssetFileDef) -> Any:
    packed = proto.CollectionDef().any_list.value.add(type_url="type.googleapis.com/tensorflow.AssetFileDef")
    packed.value = binary.encode(asset)
    return packed


def _name_fields(message: Message) -> Iterator[tuple[Message, str]]:
    """Every field, at any depth, that holds names of nodes or tensors."""
    pending = [message]
    while pending:
        holder = pending.pop()
        fields = _NAME_FIELDS.get(holder.DESCRIPTOR.name, "").split()
        for descriptor, value in holder.ListFields():
            if descriptor.name in fields:
                yield holder, descriptor.name
            elif descriptor.message_type and descriptor.name not in ("tensor_shape", "type_spec"):
                pending += [value] if isinstance(value, Message) else value


def _get(holder: Message, field: str) -> list[str]:
    value = getattr(holder, field)
    if field == "external_values":
        return [name for pair in value.items() for name in pair]
    return [value] if isinstance(value, str) else list(value)
