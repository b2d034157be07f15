"""What was not edited is written back as it was read."""

import copy
import pickle

import pytest

import graphdef as gd

from support.graphs import graph_def, node, placeholder, read, typed

UNKNOWN_FIELD = b"\xf8\x7f\x07"  # field 2047, with the value 7


@pytest.fixture
def proto():
    proto = graph_def(
        typed("y", "MatMul", "x:0", "x", "^x", "^x", transpose_a="b: false", stray="i: 1"),
        placeholder("x"),
        node("odd", "Mystery", "^x", "y:3", "gone"),
        typed("short", "Add", "x"),
        "library { function { signature { name: 'f' } } } debug_info { files: 'a.py' } version: 3",
    )
    proto.node[0].experimental_debug_info.original_node_names.append("was")
    for message in (proto, proto.node[0], proto.node[0].attr["T"], proto.library, proto.library.function[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    return proto


def encoded(message):
    return message.SerializeToString(deterministic=True)


@pytest.mark.parametrize("through", [lambda g: g, copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_looking_changes_nothing(proto, through):
    graph = gd.Graph.from_proto(proto)
    assert str(graph) and graph.validate() and graph["y"].attrs["transpose_b"] is False
    assert graph["x"].attrs.get("_absent") is graph["odd"].attrs.get("absent") is None
    assert graph.versions.producer == 0
    assert through(graph).to_bytes() == encoded(proto)


def test_an_edit_changes_only_what_it_names(proto):
    graph = gd.Graph.from_proto(proto)
    for each, expected in zip(graph, proto.node):
        each.device = expected.device = "/cpu:0"
        each.attrs["_n"] = expected.attr["_n"].i = 1
    graph["short"].name = proto.node[3].name = "still_short"
    assert graph.to_bytes() == encoded(proto)


def test_rewiring_keeps_spelling_and_what_was_broken(proto):
    graph = gd.Graph.from_proto(proto)
    first = graph.add_op("NoOp", name="first")
    for name in ("y", "odd", "short"):
        graph.add_control_edge(first, graph[name])
    proto.node[0].input[:] = ["x:0", "x", "^x", "^first"]
    proto.node[2].input[:] = ["y:3", "gone", "^x", "^first"]
    proto.node[3].input.append("^first")
    proto.node.add(name="first", op="NoOp")
    assert graph.to_bytes() == encoded(proto)


@pytest.mark.parametrize("text", ["", "library {}", "versions {}", "node {}"])
def test_empty_parts_stay_present_or_absent(text):
    assert read(text).to_bytes() == encoded(graph_def(text))


def test_messages_that_go_in_and_out_are_not_shared(proto):
    graph, before = gd.Graph.from_proto(proto), encoded(proto)
    for message in (proto.node[0], graph.to_proto().node[0], graph["y"].to_proto()):
        message.attr["T"].type = 3
    graph.copy().versions.producer = 5
    assert graph.to_bytes() == before


def test_a_duplicate_name_is_refused():
    with pytest.raises(gd.InvalidArgumentError, match="Two nodes are named 'x'"):
        read(placeholder("x"), placeholder("x"))
