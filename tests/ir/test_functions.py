import pickle

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function as tf_function

import graphdef as gd
from graphdef.ir.outlining import add_argument, add_result

from support import reference

X = np.array([1, -2, 3, -4], np.float32)

LIBRARY = """
library {
  function {
    signature { name: "Twice" attr { name: "T" type: "type" allowed_values { list { type: [DT_FLOAT, DT_INT32] } } }
                input_arg { name: "x" type_attr: "T" } output_arg { name: "y" type_attr: "T" } }
    node_def { name: "add" op: "AddV2" input: ["x", "x"] attr { key: "T" value { placeholder: "T" } } }
    ret { key: "y" value: "add:z:0" }
  }
  function {
    signature { name: "Total" attr { name: "N" type: "int" has_minimum: true minimum: 1 }
                input_arg { name: "xs" type: DT_FLOAT number_attr: "N" } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "sum" op: "AddN" input: "xs"
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "N" value { placeholder: "N" } } }
    ret { key: "y" value: "sum:sum:0" }
  }
  function {
    signature { name: "Parts" input_arg { name: "x" type: DT_FLOAT }
                output_arg { name: "total" type: DT_FLOAT } output_arg { name: "last" type: DT_FLOAT }
                output_arg { name: "ids" type: DT_INT32 } }
    node_def { name: "sum" op: "Total" input: "parts:output" attr { key: "N" value { i: 4 } } }
    node_def { name: "parts" op: "Unpack" input: "x"
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "num" value { i: 4 } } }
    node_def { name: "unique" op: "Unique" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
    ret { key: "total" value: "sum:y:0" } ret { key: "last" value: "parts:output:3" }
    ret { key: "ids" value: "unique:idx:0" }
  }
}
versions { producer: 1000 }
"""


@pytest.fixture
def graph(monkeypatch):
    # TensorFlow's runtime takes polymorphic functions, but the Python wrappers that its importer adds do not.
    monkeypatch.setattr(tf_function, "from_library", lambda library: [])
    graph = gd.Graph.from_text(LIBRARY)
    graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": [4]})
    return graph


def call(graph, name, *inputs):
    """What TensorFlow computes for a call, by default with `x`."""
    node = graph.add_op(name, inputs or [graph["x"]])
    assert not graph.validate()
    results = reference.run(graph, [tensor.name for tensor in node.outputs], {"x:0": X})
    graph.remove_node(node)
    return [result.tolist() for result in results]


def test_references_become_slots(graph):
    parts = graph.library["Parts"]
    assert [tensor.name for tensor in parts.results] == ["sum:0", "parts:3", "unique:1"]
    assert parts.body["sum"].inputs == parts.body["parts"].outputs
    assert [tensor.dtype for tensor in parts.results] == [gd.float32, gd.float32, gd.int32]


def test_reading_a_body_changes_no_byte(graph):
    before = graph.to_bytes()
    assert "Unpack" in str(graph.library)
    graph.library["Twice"].instantiate({"T": gd.int32}).body["add"].attrs["T"] = gd.float32
    assert graph.to_bytes() == before


def test_an_edit_leaves_other_functions_as_they_were(graph):
    before = list(graph.to_proto().library.function)
    body = graph.library["Parts"].body
    body.rename(body["parts"], "pieces")
    last = body.tensor("pieces:3")
    last.replace_uses(body.add_op("Neg", [last]).output())
    assert list(graph.to_proto().library.function)[:2] == before[:2]
    assert call(graph, "Parts") == [6, 4, [0, 1, 2, 3]]


def test_an_edited_function_stays_polymorphic(graph):
    body = graph.library["Twice"].body
    body.rename(body["add"], "plus")
    assert graph.library["Twice"].to_proto().node_def[0].attr["T"].placeholder == "T"
    assert call(graph, "Twice") == [[2, -4, 6, -8]]
    assert call(graph, "Twice", graph.constant([3])) == [[6]]


def test_instantiation(graph):
    assert graph.library["Twice"].instantiate({"T": gd.int32}).results[0].dtype is gd.int32
    with pytest.raises(gd.UnsupportedError, match="instantiate"):
        graph.library["Total"].arguments  # noqa: B018
    proto = graph.library["Total"].instantiate({"N": 3}).to_proto()
    proto.signature.name = "TotalOfThree"
    assert len(graph.library.add(proto).arguments) == 3
    assert call(graph, "TotalOfThree", *[graph["x"]] * 3) == [(3 * X).tolist()]


@pytest.mark.parametrize("attrs", [{}, {"T": gd.string}])
def test_instantiation_needs_allowed_values(graph, attrs):
    with pytest.raises(gd.InvalidArgumentError, match=r"Twice.*'T'"):
        graph.library["Twice"].instantiate(attrs)


def test_adding_and_removing_arguments_and_results(graph):
    function = graph.library["Parts"]
    body, (x,) = function.body, function.arguments
    scale = add_argument(body, "scale", x, 1)
    add_result(body, "scaled", body.add_op("Mul", [x, scale]).output(), len(function.results))
    assert call(graph, "Parts", graph["x"], 2.0)[3] == [2, -4, 6, -8]

    x.replace_uses(scale)
    body.remove_node(x.node)
    with pytest.raises(gd.InvalidArgumentError, match="must count 0, 1, 2"):
        graph.to_bytes()
    scale.node.attrs["index"] = 0
    assert call(graph, "Parts")[3] == [1, 4, 9, 16]


def test_a_call_is_checked_against_the_edited_signature(graph):
    graph.add_op("Parts", [graph["x"]], name="call")
    assert not graph.validate()
    function = graph.library["Parts"]
    add_argument(function.body, "extra", function.arguments[0], 1)
    assert any("call" in str(problem) for problem in graph.validate())


def test_a_result_can_wait_for_a_node(graph):
    body = graph.library["Parts"].body
    body.add_control_edge(body.add_op("Assert", [False, ["refused"]]), body["last_RetVal"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="refused"):
        call(graph, "Parts")


def test_printing(graph):
    assert str(graph.library["Parts"]).splitlines() == [
        "def Parts(x: float) -> (total: float, last: float, ids: int32):",
        "  parts = Unpack(x, num=4)",
        "  sum = Total(parts, parts:1, parts:2, parts:3)",
        "  unique = Unique(x)",
        "  return sum, parts:3, unique:1",
    ]


def test_copies_and_pickles_keep_edits_and_are_independent(graph):
    body = graph.library["Parts"].body
    body.rename(body["sum"], "total_sum")
    for copy in (graph.copy(), pickle.loads(pickle.dumps(graph))):
        assert copy.to_bytes() == graph.to_bytes()
        copied = copy.library["Parts"].body
        copied.rename(copied["total_sum"], "other")
        assert copy.to_bytes() != graph.to_bytes()


@pytest.mark.parametrize(
    ("outputs", "names"),
    [(["Dense/Relu"] * 2, None), (["x", "Dense/Relu"], None), (["Dense/Relu", "x"], ["x", "y"]), ([], None)],
)
def test_make_function(graph, outputs, names):
    graph.add_op("Relu", [graph.add_op("Twice", [graph["x"]])], name="Dense/Relu")
    before = str(graph)
    signature = gd.make_function(graph, "Made", ["x"], outputs, output_names=names).to_proto().signature
    assert str(graph) == before
    declared = [arg.name for arg in (*signature.input_arg, *signature.output_arg)]
    assert len(set(declared)) == len(declared) == 1 + len(outputs)
    assert names is None or declared[1:] == names
    fetches = [f"{name}:0" for name in outputs]
    assert call(graph, "Made") == [value.tolist() for value in reference.run(graph, fetches, {"x:0": X})]


def test_a_made_function_keeps_its_side_effects(graph):
    v = graph.add_op("VarHandleOp", name="v", attrs={"dtype": gd.float32, "shape": [4], "shared_name": "v"})
    write = graph.add_op("AssignVariableOp", [v, graph["x"]], name="write")
    function = gd.make_function(graph, "Store", ["v", "x"], [], control_results=[write])
    assert list(function.control_results) == ["write"] and function.schema.is_stateful
    store = graph.add_op("Store", [v, graph["x"]])
    graph.add_op("ReadVariableOp", [v], name="read", attrs={"dtype": gd.float32}, control_inputs=[store])
    np.testing.assert_array_equal(reference.run(graph, "read:0", {"x:0": X}), X)


@pytest.mark.parametrize(
    ("name", "inputs", "names", "message"),
    [
        ("Made", [], None, "must be among its inputs"),
        ("Made", ["x", "x"], None, "twice"),
        ("Made", ["x"], ["a", "b"], "1 output name"),
        ("Made", ["x"], ["A/b"], "lower-case"),
        ("Parts", ["x"], None, "already exists"),
        ("Relu", ["x"], None, "already exists"),
    ],
)
def test_make_function_refuses(graph, name, inputs, names, message):
    graph.add_op("Neg", [graph["x"]], name="y")
    before = graph.to_bytes()
    with pytest.raises(gd.InvalidArgumentError, match=message):
        gd.make_function(graph, name, inputs, ["y"], output_names=names)
    assert graph.to_bytes() == before


def test_replacing_a_function_changes_its_calls(graph):
    graph.add_op("Neg", [graph["x"]], name="neg")
    graph.add_op("Abs", [graph["x"]], name="abs")
    gd.make_function(graph, "F", ["x"], ["neg"])
    proto = gd.make_function(graph, "G", ["x"], ["abs"]).to_proto()
    proto.signature.name = "F"
    graph.library.replace(proto)
    assert call(graph, "F") == [[1, 2, 3, 4]]


def test_gradient_entries_keep_functions_and_go_with_them(graph):
    library = graph.library
    library.add_gradient("Total", "Twice")
    library.keep_reachable(["Parts"])
    assert len(library) == 3 and "gradient of Total: Twice" in str(library)
    assert reference.graph_def_of(graph).library.gradient[0].gradient_func == "Twice"
    library.remove("Twice")
    assert not reference.graph_def_of(graph).library.gradient
    library.keep_reachable(["Total"])
    assert [function.signature.name for function in graph.to_proto().library.function] == ["Total"]
    with pytest.raises(gd.NotFoundError, match="no gradient entry"):
        library.remove_gradient("Total")
