"""Random edits, held against a model of the graph that is only dictionaries."""

import pickle
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import graphdef as gd

from support.graphs import node, placeholder, read, typed

SOURCE, SINK, CONTROL = 0, 1, -1
NAMES = st.sampled_from(["a", "b", "c", "x", "gone", "lost"])
PICK = st.integers(0, 255)
WIDE = 18  # a node changes how it holds its edges above 16, and changes back at 8
has_ops = precondition(lambda self: self.names)


class Wire(NamedTuple):
    src: int
    output: int
    dst: int
    slot: int


def pick(items, choice):
    items = sorted(items)
    return items[choice % len(items)]


class RandomEdits(RuleBasedStateMachine):
    """Every op is a Placeholder or an AddN of floats."""

    @initialize()
    def start(self):
        wide = typed("wide", "AddN", "gone", *["x"] * (WIDE - 1), "^lost", N=f"i: {WIDE}")
        self.graph = read(placeholder("x"), wide, node("idle", "Placeholder", "^gone", dtype="type: DT_FLOAT"))
        self.names, self.arity = {2: "x", 3: "wide", 4: "idle"}, {2: 0, 3: WIDE, 4: 0}
        self.dangling = [(3, 0, "gone"), (3, CONTROL, "lost"), (4, CONTROL, "gone")]
        self.load([Wire(2, 0, 3, slot) for slot in range(1, WIDE)])

    def load(self, wires):
        self.wires, self.num_edge_ids, self.num_node_ids = {}, 0, len(self.names) + 2
        for wire in [Wire(SOURCE, CONTROL, SINK, CONTROL), *wires]:
            self.connect(*wire)
        for id in self.names:
            if not any(wire.dst == id for wire in wires):
                self.connect(SOURCE, CONTROL, id, CONTROL)
            if not any(wire.src == id for wire in wires):
                self.connect(id, CONTROL, SINK, CONTROL)

    def connect(self, src, output, dst, slot):
        self.wires[self.num_edge_ids] = Wire(src, output, dst, slot)
        self.num_edge_ids += 1
        if slot != CONTROL:
            self.dangling = [entry for entry in self.dangling if entry[:2] != (dst, slot)]

    def disconnect(self, condition):
        self.wires = {id: wire for id, wire in self.wires.items() if not condition(wire)}

    def give_name(self, id, name):
        self.names[id] = name
        for dst, slot, _ in [entry for entry in self.dangling if entry[2] == name]:
            self.connect(id, CONTROL if slot == CONTROL else 0, dst, slot)
        self.dangling = [entry for entry in self.dangling if entry[2] != name]

    def note_node(self, name, arity):
        id, self.num_node_ids = self.num_node_ids, self.num_node_ids + 1
        self.arity[id] = arity
        self.give_name(id, name)
        return id

    def some_node(self, choice):
        return self.graph.find_node_id(pick(self.names, choice))

    def feeds(self, id):
        fed = Counter(wire.slot for wire in self.wires.values() if wire.dst == id)
        fed.update(slot for dst, slot, _ in self.dangling if dst == id)
        return [fed[slot] for slot in range(self.arity[id])]

    @rule(name=NAMES)
    def add_node(self, name):
        proto = gd.make_node_def("Placeholder", name, attrs={"dtype": gd.float32})
        if name in self.names.values():
            with pytest.raises(gd.InvalidArgumentError):
                self.graph.add_node(proto)
        else:
            assert self.graph.add_node(proto).id == self.note_node(name, 0)

    @has_ops
    @rule(first=PICK, stride=st.integers(0, 2), arity=st.sampled_from([1, 2, 9, 16, WIDE]))
    def add_op(self, first, stride, arity):
        inputs = [self.some_node(first + stride * slot) for slot in range(arity)]
        name = self.graph.add_op("AddN", inputs).name
        assert name not in self.names.values()
        id = self.note_node(name, arity)
        for slot, src in enumerate(inputs):
            self.connect(src.id, 0, id, slot)

    @has_ops
    @rule(choice=PICK)
    def copy_node(self, choice):
        original = self.some_node(choice)
        self.note_node(self.graph.copy_node(original).name, self.arity[original.id])

    @has_ops
    @rule(choice=PICK)
    def remove_node(self, choice):
        id = pick(self.names, choice)
        self.graph.remove_node(self.graph.find_node_id(id))
        del self.names[id], self.arity[id]
        self.disconnect(lambda wire: id in (wire.src, wire.dst))
        self.dangling = [entry for entry in self.dangling if entry[0] != id]

    @has_ops
    @rule(choice=PICK, name=NAMES)
    def rename(self, choice, name):
        renamed = self.some_node(choice)
        if name in self.names.values() and name != renamed.name:
            with pytest.raises(gd.InvalidArgumentError):
                renamed.name = name
        else:
            renamed.name = name
            self.give_name(renamed.id, name)

    @precondition(lambda self: any(self.arity.values()))
    @rule(src=PICK, dst=PICK, slot=PICK, update=st.booleans())
    def feed(self, src, dst, slot, update):
        src, dst = self.some_node(src), pick(filter(self.arity.get, self.arity), dst)
        slot %= self.arity[dst]
        (self.graph.update_edge if update else self.graph.add_edge)(src, 0, self.graph.find_node_id(dst), slot)
        self.disconnect(lambda wire: update and (wire.dst, wire.slot) == (dst, slot))
        self.connect(src.id, 0, dst, slot)

    @has_ops
    @rule(src=PICK, dst=PICK, duplicates=st.booleans())
    def add_control_edge(self, src, dst, duplicates):
        src, dst = self.some_node(src), self.some_node(dst)
        wire = Wire(src.id, CONTROL, dst.id, CONTROL)
        is_added = duplicates or wire not in self.wires.values()
        assert (self.graph.add_control_edge(src, dst, duplicates) is not None) == is_added
        if is_added:
            self.connect(*wire)

    @rule(start=PICK, count=st.sampled_from([1, 2, 10]))
    def remove_edges(self, start, count):
        for edge in list(self.graph.edges())[1 + start % len(self.wires) :][:count]:
            (self.graph.remove_control_edge if edge.is_control else self.graph.remove_edge)(edge)
            del self.wires[edge.id]

    @has_ops
    @rule(old=PICK, new=PICK)
    def replace_uses(self, old, new):
        old, new = self.some_node(old), self.some_node(new)
        sources = {new.id}
        while more := {w.src for w in self.wires.values() if w.dst in sources and w.src != old.id} - sources:
            sources |= more
        old.output().replace_uses(new.output())
        for id, wire in list(self.wires.items()) if old is not new else ():
            if (wire.src, wire.output) == (old.id, 0) and wire.dst not in sources:
                del self.wires[id]
                self.connect(new.id, 0, wire.dst, wire.slot)

    @rule(pickled=st.booleans())
    def carry_on_with_a_copy(self, pickled):
        original = self.graph
        self.graph = pickle.loads(pickle.dumps(original)) if pickled else original.copy()
        assert str(self.graph) == str(original)
        original.remove_nodes(original)

    @rule()
    def save_and_read(self):
        unfinished = [(id, slot) for id in self.names for slot, count in enumerate(self.feeds(id)) if count != 1]
        if unfinished:
            with pytest.raises(gd.InvalidArgumentError, match="Cannot save"):
                self.graph.to_bytes()
        for id, slot in unfinished:
            self.graph.update_edge(self.some_node(0), 0, self.graph.find_node_id(id), slot)
            self.disconnect(lambda wire, target=(id, slot): (wire.dst, wire.slot) == target)
            self.connect(min(self.names), 0, id, slot)
        data = self.graph.to_bytes()
        self.graph = gd.Graph.from_proto(data)
        assert self.graph.to_bytes() == data

        ids = {old: new for new, old in enumerate(self.names, 2)}
        wires = [
            Wire(ids[w.src], w.output, ids[w.dst], w.slot) for w in self.wires.values() if {w.src, w.dst} <= {*ids}
        ]
        self.names = {ids[id]: name for id, name in self.names.items()}
        self.arity = {ids[id]: arity for id, arity in self.arity.items()}
        self.dangling = [(ids[dst], slot, name) for dst, slot, name in self.dangling]
        self.load(sorted(dict.fromkeys(wires), key=lambda wire: (wire.dst, wire.slot == CONTROL, wire.slot)))

    @invariant()
    def nodes_and_edges_match(self):
        graph = self.graph
        assert [(node.id, node.name) for node in graph.op_nodes()] == list(self.names.items())
        assert [(e.id, (e.src.id, e.src_output, e.dst.id, e.dst_input)) for e in graph.edges()] == [*self.wires.items()]
        assert (graph.num_nodes, graph.num_edges) == (len(self.names) + 2, len(self.wires))
        assert (graph.num_node_ids, graph.num_edge_ids) == (self.num_node_ids, self.num_edge_ids)
        for each in graph.nodes():
            assert each.graph is graph and (not each.is_op or graph[each.name] is each)
            assert [edge.id for edge in each.in_edges] == [id for id, w in self.wires.items() if w.dst == each.id]
            assert [edge.id for edge in each.out_edges] == [id for id, w in self.wires.items() if w.src == each.id]

    @invariant()
    def inputs_are_found_by_slot(self):
        for each in self.graph.op_nodes():
            for slot in range(self.arity[each.id]):
                if ids := [id for id, wire in self.wires.items() if wire[2:] == (each.id, slot)]:
                    assert each.input_edge(slot).id in ids
                else:
                    with pytest.raises(gd.NotFoundError):
                        each.input_edge(slot)

    @invariant()
    def problems_match(self):
        expected = {(self.names[dst], "dangling-input") for dst, _, _ in self.dangling}
        for id, name in self.names.items():
            expected |= {(name, "input-count" if count else "open-input") for count in self.feeds(id) if count != 1}
        reach = {id: {wire.src for wire in self.wires.values() if wire.dst == id} for id in self.names}
        for middle in reach:
            for sources in reach.values():
                sources |= reach[middle] if middle in sources else set()
        for id, name in self.names.items():
            if id == min((other for other in reach[id] if id in reach.get(other, ())), default=None):
                expected.add((name, "cycle"))
        assert {(problem.node, problem.code) for problem in self.graph.validate()} == expected


TestRandomEdits = RandomEdits.TestCase
TestRandomEdits.settings = settings(max_examples=60, stateful_step_count=40)
