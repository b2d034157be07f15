"""The contract's section on the function library."""

import pytest

import graphdef as gd

from support import reference
from support.graphs import graph_def, typed


def function(name, op="Add", inputs=("x", "x"), result="z"):
    signature = f"name: '{name}' input_arg {{ name: 'x' type_attr: 'T' }} output_arg {{ name: 'y' type_attr: 'T' }}"
    body = typed("n", op, *inputs, T="placeholder: 'T'").replace("node", "node_def", 1)
    return (
        f"function {{ signature {{ {signature} attr {{ name: 'T' type: 'type' }} }} {body}"
        f"ret {{ key: 'y' value: 'n:{result}:0' }} }}"
    )


def gradient(name, gradient):
    return f"gradient {{ function_name: '{name}' gradient_func: '{gradient}' }}"


def library(*entries):
    return graph_def("library {", *entries, "}").library


FIRST = library(function("XTimesTwo"), gradient("XTimesTwo", "Undefined"))
DIFFERENT = "Cannot add function 'XTimesTwo' because a different function with the same name already exists."


def test_the_same_library_twice_is_added_once():
    graph = gd.Graph()
    assert graph.library.find("XTimesTwo") is None and graph.library.find_gradient("XTimesTwo") is None
    graph.add_function_library(FIRST)
    graph.add_function_library(reference.graph_def_of(graph).library)
    assert graph.library.find("XTimesTwo").to_proto() == FIRST.function[0]
    assert graph.library.find_gradient("XTimesTwo") == "Undefined"
    assert graph.to_proto().library == FIRST


def test_a_function_has_attributes_calls_others_and_is_an_op():
    graph = gd.Graph()
    graph.add_function_library(library(function("Outer", "XTimesTwo", ["x"], "y"), function("XTimesTwo")))
    call = graph.add_op("Outer", [graph.constant(21, gd.int64)], name="call")
    assert call.attrs["T"] is call.outputs[0].dtype is gd.int64
    assert gd.Graph.from_proto(graph.to_bytes()).validate() == []
    assert [function.name for function in graph.library.reachable([call.op])] == ["Outer", "XTimesTwo"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (function("XTimesTwo", "Mul"), DIFFERENT),
        (function("XTimesTwo", "Mystery", ["gone"]), DIFFERENT),
        (function("Add"), "Cannot add function 'Add' because an op with the same name already exists."),
        (
            gradient("XTimesTwo", "Undefined2"),
            "Cannot assign gradient function 'Undefined2' to 'XTimesTwo' "
            "because it already has gradient function 'Undefined'",
        ),
    ],
)
def test_a_conflict_adds_nothing(entry, message):
    graph = gd.Graph()
    graph.add_function_library(FIRST)
    with pytest.raises(gd.InvalidArgumentError) as raised:
        graph.add_function_library(library(function("Fine"), gradient("Fine", "Other"), entry))
    assert str(raised.value) == message
    assert graph.library.find("Fine") is None and graph.to_proto().library == FIRST
