"""The object graph of a TensorFlow 2 checkpoint: what its entries are called, and which objects own them."""

from __future__ import annotations

from collections import Counter

from graphdef.model.checkpoint import Checkpoint
from graphdef.proto import SavedObjectGraph, TrackableObjectGraph, binary

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "VARIABLE_VALUE"


def _read(checkpoint: Checkpoint) -> TrackableObjectGraph:
    if OBJECT_GRAPH_KEY not in checkpoint.entries:
        return TrackableObjectGraph()
    return binary.decode(TrackableObjectGraph, checkpoint.read_string(OBJECT_GRAPH_KEY))


def keys_of_objects(saved: SavedObjectGraph, checkpoint: Checkpoint, kind: str = _VALUE) -> dict[int, str]:
    """The checkpoint key of each variable of a SavedModel, or each `table`. Objects pair up by their paths."""
    stored = _read(checkpoint) if saved.nodes else TrackableObjectGraph()
    pairs = {0: 0} if stored.nodes else {}
    pending = list(pairs)
    while pending:
        ours = pending.pop()
        theirs = {child.local_name: child.node_id for child in stored.nodes[pairs[ours]].children}
        for child in saved.nodes[ours].children:
            partner = theirs.get(child.local_name, -1)
            if (
                child.node_id not in pairs
                and 0 <= child.node_id < len(saved.nodes)
                and 0 <= partner < len(stored.nodes)
            ):
                pairs[child.node_id] = partner
                pending.append(child.node_id)
    for ours, partner in list(pairs.items()):
        slots = {(s.original_variable_node_id, s.slot_name): s for s in stored.nodes[partner].slot_variables}
        for slot in saved.nodes[ours].slot_variables:
            match = slots.get((pairs.get(slot.original_variable_node_id), slot.slot_name))
            if match and 0 <= match.slot_variable_node_id < len(stored.nodes):
                pairs[slot.slot_variable_node_id] = match.slot_variable_node_id
    return {
        ours: attribute.checkpoint_key
        for ours, partner in pairs.items()
        for attribute in stored.nodes[partner].attributes
        if attribute.name == kind
    }


def readable_names(checkpoint: Checkpoint, saved: SavedObjectGraph) -> dict[str, str]:
    """A name for each key: the variable's own, such as `dense/kernel`, or if others share that, its path."""
    own = {
        a.checkpoint_key: a.full_name for node in _read(checkpoint).nodes for a in node.attributes if a.name == _VALUE
    }
    for id, key in keys_of_objects(saved, checkpoint).items():
        own[key] = own.get(key) or (saved.nodes[id].variable.name if 0 <= id < len(saved.nodes) else "")
    paths = {key: key.removesuffix(f"/.ATTRIBUTES/{_VALUE}") for key in checkpoint.entries if key != OBJECT_GRAPH_KEY}
    uses = Counter(name for key, path in paths.items() for name in {key, path, own.get(key)})
    return {
        next(name for name in (own.get(key), path, key) if name and (uses[name] == 1 or name == key)): key
        for key, path in paths.items()
    }
