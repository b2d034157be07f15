"""Everyday edits. TensorFlow runs what they make."""

import re

import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.graphs import BOOL, FLOAT, INT, lines, node, placeholder, read, typed

X = placeholder("x")
VARIABLE = node("v", "VariableV2", dtype=FLOAT, shape="shape {}")


@pytest.fixture
def chain():
    return read(X, typed("a", "Neg", "x"), typed("b", "Add", "a", "a:0"), typed("y", "Identity", "b", "^a"))


@pytest.fixture
def loop():
    """y doubles x until it is 100 or more."""
    with tf.Graph().as_default() as tf_graph:
        x = reference.v1.placeholder(tf.float32, [], name="x")
        enter = tf.raw_ops.Enter(data=x, frame_name="loop", name="enter")
        merge = tf.raw_ops.Merge(inputs=[enter, enter], name="merge").output
        with tf.control_dependencies([merge]):
            go_on = tf.raw_ops.LoopCond(input=merge < 100.0, name="go_on")
        done, again = tf.raw_ops.Switch(data=merge, pred=go_on, name="switch")
        body = tf.identity(again, name="body")
        tf.raw_ops.NextIteration(data=tf.add(body, tf.abs(body, name="abs"), name="double"), name="next")
        tf.identity(tf.raw_ops.Exit(data=done, name="exit"), name="y")
    graph = gd.Graph.from_proto(tf_graph.as_graph_def())
    graph.update_edge(graph["next"], 0, graph["merge"], 1)
    assert run(graph, 1.0) == 128
    return graph


def run(graph, x):
    assert graph.validate() == []
    return reference.run(graph, "y:0", {"x:0": x})


def test_replace_uses_spares_the_new_node_and_control_edges(chain):
    a = chain.tensor("a")
    a.replace_uses(chain.add_op("Relu", [a], name="clip").outputs[0])
    assert lines(chain)[1:] == ["a = Neg(x)", "clip = Relu(a)", "b = Add(clip, clip)", "y = Identity(b, ^a)"]
    assert list(run(chain, [1.0, -2.0])) == [0, 4]


def test_replace_uses_keeps_whom_it_is_told_to(chain):
    chain.update_edge(chain["a"], 0, chain["y"], 0)
    chain.tensor("a").replace_uses(chain.tensor("x"), keep=[chain["y"]])
    assert (chain.tensor("a").consumers, chain["b"].inputs) == ([chain["y"]], [chain.tensor("x")] * 2)


@pytest.mark.parametrize(("new", "message"), [("i", r"\(float32_ref\) with 'i:0' \(int32\)"), ("x", "a variable")])
def test_a_refused_replace_uses_changes_nothing(new, message):
    graph = read(X, placeholder("i", INT), VARIABLE, typed("n", "Neg", "v"), typed("set", "Assign", "v", "x"))
    before = graph.to_bytes()
    with pytest.raises(gd.InvalidArgumentError, match=message):
        graph.tensor("v").replace_uses(graph.tensor(new))
    assert graph.to_bytes() == before


def test_inputs_and_colocation_follow_a_rename(chain):
    chain["y"].attrs["_class"] = ["loc:@a", "loc:@x"]
    chain["a"].name = "first"
    chain["first"].attrs["_class"] = ["loc:@first"]
    chain.rename(chain["first"], "scope/minus")
    assert lines(chain)[1:] == [
        "scope/minus = Neg(x, _class=['loc:@scope/minus'])",
        "b = Add(scope/minus, scope/minus)",
        "y = Identity(b, ^scope/minus, _class=['loc:@scope/minus', 'loc:@x'])",
    ]
    assert "a" not in chain and run(chain, 1.0) == -2
    chain.bypass(chain["scope/minus"])
    assert chain["y"].attrs["_class"] == ["loc:@x"] and run(chain, 1.0) == 2


def test_a_rename_mends_a_dangling_input():
    graph = read(placeholder("typo"), typed("y", "Neg", "x", "^gone"))
    graph["typo"].name = "x"
    graph.drop_dangling_control_inputs(graph["y"])
    assert run(graph, 1.0) == -1


def test_bypass_hands_on_control_dependencies(chain):
    chain.add_control_edge(chain.add_op("NoOp", name="first"), chain["a"])
    chain.bypass(chain["a"])
    assert lines(chain)[1:] == ["first = NoOp()", "b = Add(x, x, ^first)", "y = Identity(b, ^x, ^first)"]
    assert run(chain, 3.0) == 6


def test_bypass_of_an_identity_n_waits_for_all_its_inputs():
    both = node("both", "IdentityN", "x", "n", T="list { type: [DT_FLOAT, DT_FLOAT] }")
    graph = read(X, typed("n", "Neg", "x"), both, typed("y", "Abs", "both:1"))
    graph.bypass(graph["both"])
    assert lines(graph)[-1] == "y = Abs(n, ^x, ^n)" and run(graph, 3.0) == 3


def test_bypass_of_an_assert_keeps_its_followers_in_their_loop(loop):
    check = loop.add_op("Assert", [loop.add_op("IsFinite", [loop["body"]]), [loop["body"]]])
    ten = loop.add_op("Const", attrs={"value": 10.0}, control_inputs=[check])
    loop.update_edge(ten, 0, loop["double"], 1)
    loop.bypass(check)
    assert run(loop, 1.0) == 101


SWITCH = X + placeholder("p", BOOL) + typed("s", "Switch", "x", "p")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWITCH + typed("n", "Identity", "s:1") + node("c", "NoOp", "^n"), "which branch"),
        (X + typed("n", "Identity", "x", "^x") + typed("m", "Merge", "n", N="i: 1"), "control inputs decide"),
        (X + typed("n", "Merge", "x", N="i: 1"), "directs control flow"),
        (X + node("n", "Cast", "x", SrcT=FLOAT, DstT=INT), "turns float32 into int32"),
        (X + typed("n", "Unpack", "x", num="i: 2") + typed("y", "Neg", "n:1"), "its output 1"),
        (placeholder("n") + typed("y", "Neg", "n"), "its output 0"),
        (typed("n", "Neg", "gone"), "not in the graph"),
        (typed("n", "Neg", "y") + typed("y", "Neg", "n"), "on a cycle"),
    ],
)
def test_a_refused_bypass_changes_nothing(text, message):
    graph = read(text)
    before = graph.to_bytes()
    with pytest.raises(gd.InvalidArgumentError, match=f"Cannot bypass node 'n'.*{message}"):
        graph.bypass(graph["n"])
    assert graph.to_bytes() == before


def test_insert_on_edge(chain):
    edge, before = chain["b"].input_edge(1), chain.to_bytes()
    with pytest.raises(gd.InvalidArgumentError, match="it gives bool, where float32 is needed"):
        chain.insert_on_edge(edge, "Less", [0])
    assert chain.to_bytes() == before
    chain.insert_on_edge(edge, "Mul", [10], name="scale")
    assert lines(chain)[2:5] == [
        "scale/input_1 = Const(value=float32[]{10.0})",
        "scale = Mul(a, scale/input_1)",
        "b = Add(a, scale)",
    ]
    assert run(chain, 1.0) == -11
    with pytest.raises(gd.InvalidArgumentError, match="not a data edge"):
        chain.insert_on_edge(edge, "Neg")


@pytest.mark.parametrize(("dst", "expected"), [("next", 216), ("body", 216), ("enter", 192), ("exit", 384), ("y", 384)])
def test_a_constant_made_for_an_input_joins_the_loop(loop, dst, expected):
    loop.insert_on_edge(loop[dst].input_edge(0), "Mul", [3])
    assert run(loop, 1.0) == expected


def test_nothing_is_inserted_on_a_back_edge(loop):
    with pytest.raises(gd.InvalidArgumentError, match="Nothing may stand between"):
        loop.insert_on_edge(loop["merge"].input_edge(1), "Neg")


def test_redefine_keeps_name_placement_consumers_and_control(chain):
    y = chain["y"]
    y.device, y.attrs["_class"] = "/cpu:0", ["loc:@x"]
    chain.redefine(chain["a"], "Mul", [chain["x"], 5])
    chain.redefine(y, "Square", [chain["b"]])
    assert lines(chain)[-1] == "y = Square(b, ^a, _class=['loc:@x']) on /cpu:0" and run(chain, 1.0) == 100
    with pytest.raises(gd.InvalidArgumentError, match="reads its output 0"):
        chain.redefine(chain["a"], "NoOp")
    chain.redefine(y, "NoOp")
    with pytest.raises(gd.InvalidArgumentError, match="does not have output 0"):
        chain.tensor("y:0")


@pytest.mark.parametrize(("op", "inputs", "attrs"), [("Const", [], {"value": 10.0}), ("Neg", [-10.0], {})])
def test_a_redefined_node_stays_in_its_loop(loop, op, inputs, attrs):
    loop.redefine(loop["abs"], op, inputs, attrs=attrs)
    assert run(loop, 1.0) == 101


def test_an_output_that_an_edit_took_away_is_gone():
    graph = read(X, typed("parts", "Unpack", "x", num="i: 2"))
    assert graph.tensor("parts:1") is graph["parts"].outputs[1]
    graph["parts"].attrs["num"] = 1
    with pytest.raises(gd.InvalidArgumentError, match="does not have output 1"):
        graph.tensor("parts:1")


@pytest.mark.parametrize(("producer", "rank"), [(21, None), (22, 0)])
def test_a_copied_placeholder_keeps_the_meaning_of_its_shape(producer, rank):
    old, new = read(placeholder("x", shape="shape {}"), f"versions {{ producer: {producer} }}"), gd.Graph()
    new.copy_node(old["x"], "x")
    assert [reference.imported(graph).get_tensor_by_name("x:0").shape.rank for graph in (old, new)] == [rank, rank]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"op": "Neg"}, "a/n ab/n"),
        ({"op": ["Neg", "NoOp"], "scope": "a/"}, "a/n a/b/c"),
        ({"scope": "a"}, "a a/n a/b/c"),
        ({"pattern": "*/n"}, "a/n ab/n"),
        ({"pattern": "b"}, ""),
        ({"pattern": re.compile("b/")}, "ab/n a/b/c"),
    ],
)
def test_select(conditions, expected):
    graph = read(placeholder("a"), typed("a/n", "Neg", "a"), typed("ab/n", "Neg", "a"), node("a/b/c", "NoOp"))
    assert [node.name for node in graph.select(**conditions)] == expected.split()


def test_replace_uses_leaves_alone_what_the_new_tensor_comes_from():
    graph = gd.Graph()
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32}).output()
    y = graph.add_op("Neg", [x], name="y")
    x.replace_uses(scaled := (x - 1) / abs(x))
    assert y.inputs == [scaled] and graph.validate() == []
    assert gd.Session(graph).run(y, {x: 2}) == -0.5


def test_a_node_that_is_moved_into_a_loop_gets_its_constants_there():
    graph = gd.Graph()
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32}).output()
    inside, moved = graph.add_op("Enter", [x], attrs={"frame_name": "loop"}), graph.add_op("Neg", [x])
    later = abs(moved.output())
    assert (later + 1).node.input_node(1).control_inputs == []
    graph.update_edge(inside, 0, moved, 0)
    assert (later + 1).node.input_node(1).control_inputs == [later.node]


def test_replace_uses_makes_no_cycle_however_far_the_new_tensor_is():
    graph = gd.Graph()
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32}).output()
    y, far = graph.add_op("Identity", [x], name="y"), x
    for _ in range(2):
        old = far
        for _ in range(301):
            far = -far
        old.replace_uses(far)
    assert y.inputs == [far] and graph.validate() == []
    assert gd.Session(graph).run(y, {x: 2}) == 2
