import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.ir.function import is_call

from support import reference
from support.exporting import building

v1 = tf.compat.v1


def inline(tf_graph):
    graph = gd.Graph.from_proto(tf_graph.as_graph_def())
    gd.inline_calls(graph)
    assert not any(map(is_call, graph))
    assert not graph.validate()
    return graph


def assert_inlining_keeps(tf_graph, fetches, *feeds):
    graph = inline(tf_graph)
    for feed in feeds:
        np.testing.assert_equal(
            reference.run(graph, fetches, feed), reference.run(tf_graph.as_graph_def(), fetches, feed)
        )
    return graph


def chain(depth, calls_each, bottom="Neg"):
    """`F0` holds one `bottom`, and each further function calls the one before it."""
    library = gd.proto.FunctionDefLibrary()
    for level in range(depth + 1):
        arguments = {"input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
        function, source = library.function.add(signature={"name": f"F{level}", **arguments}), "x"
        for index in range(calls_each if level else 1):
            op = f"F{level - 1}" if level else bottom
            function.node_def.add(
                name=f"n{index}", op=op, input=[source], attr={"T": {"type": 1}} if op == "Neg" else {}
            )
            source = f"n{index}:y:0"
        function.ret["y"] = source
    graph = gd.Graph()
    graph.add_function_library(library)
    graph.add_op(f"F{depth}", [graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32})], name="y")
    return graph


def test_direct_calls():
    graph = chain(2, 3)
    gd.inline_calls(graph)
    assert len(graph.select(op="Neg")) == 9 and "y/n2/n1/n0" in graph
    assert reference.run(graph, "y:0", {"x:0": 2}) == -2


def test_nested_partitioned_calls_get_readable_names():
    inner = tf.function(lambda a: (tf.nn.relu(a, name="relu"), a, tf.constant(7)))

    @tf.function
    def outer(a):
        with tf.name_scope("block"):
            relu, same, seven = inner(a)
        return relu + same, seven

    with building() as tf_graph:
        fetches = [tensor.name for tensor in outer(v1.placeholder(tf.float32, name="x"))]
    assert assert_inlining_keeps(tf_graph, fetches, {"x:0": [-1, 2]})["block/relu"].op == "Relu"


def test_only_the_chosen_calls_are_inlined():
    graph = chain(1, 1)
    other = graph.add_op("F1", [graph["y"]])
    with pytest.raises(gd.InvalidArgumentError, match="not a call"):
        gd.inline_calls(graph, [graph["y"], graph["x"]])
    gd.inline_calls(graph, [graph["y"]])
    assert list(filter(is_call, graph)) == [other]


def test_side_effects_keep_their_order():
    with building() as tf_graph:
        v = tf.Variable(1.0)

        @tf.function
        def push(digit):
            v.assign(v * 10 + digit)

        peek = tf.function(lambda: v + 0)

        @tf.function
        def both():
            push(2.0)
            seen = peek()
            push(3.0)
            return seen

        with tf.control_dependencies([v.initializer]):
            seen = both()
        with tf.control_dependencies([seen]):
            last = peek()
    graph = inline(tf_graph)
    assert reference.run(graph, [seen.name, last.name]) == [12, 123]
    steps = graph.topological_order(graph.select(op=["AssignVariableOp", "ReadVariableOp"]))
    steps = [node for node in steps if node in graph.ancestors(graph.tensor(last.name))]
    for write in (node for node in steps if node.op == "AssignVariableOp"):
        assert set(steps) <= {*graph.ancestors(write), *graph.descendants(write)}


def test_an_assertion_that_no_result_needs_still_runs():
    @tf.function
    def checked(a):
        tf.debugging.assert_positive(a, message="refused")
        return tf.constant(1)

    with building() as tf_graph:
        y = tf.function(checked)(v1.placeholder(tf.float32, [], name="x"))
    graph = assert_inlining_keeps(tf_graph, y.name, {"x:0": 1})
    with pytest.raises(tf.errors.InvalidArgumentError, match="refused"):
        reference.run(graph, y.name, {"x:0": -1})


def test_a_call_in_a_dead_branch_does_nothing():
    with building(functional=False) as tf_graph:
        v = tf.Variable(1.0)
        bump, five = tf.function(lambda: v.assign_add(1.0)), tf.function(lambda: tf.constant(5.0))
        with tf.control_dependencies([v.initializer]):
            y = tf.cond(v1.placeholder(tf.bool, [], name="p"), bump, five)
        with tf.control_dependencies([y]):
            after = v.read_value()
    assert_inlining_keeps(tf_graph, [y.name, after.name], {"p:0": True}, {"p:0": False})


@pytest.mark.parametrize("functional", [False, True])
def test_calls_in_loops(functional):
    step, one = tf.function(lambda a: a * 2 + 1), tf.function(lambda: tf.constant(1))
    with building(functional) as tf_graph:
        n = v1.placeholder(tf.int32, [], name="n")
        y = tf.while_loop(lambda i, a: i < n, lambda i, a: (i + one(), step(a)), (0, 1.0))[1]
    graph = assert_inlining_keeps(tf_graph, y.name, {"n:0": 0}, {"n:0": 3})
    for loop in graph.select(op=["While", "StatelessWhile"]):
        assert not any(map(is_call, graph.library[loop.attrs["body"].name].body))


def test_a_function_that_holds_a_loop_with_effects_is_called_twice():
    with building(functional=False) as tf_graph:
        v = tf.Variable(0.0, name="v")

        def body(i):
            with tf.control_dependencies([v.assign_add(1.0, read_value=False)]):
                return i + 1

        count = tf.while_loop(lambda i: i < 3, body, [0], parallel_iterations=1)[0]
    graph = gd.Graph.from_proto(tf_graph.as_graph_def())
    gd.make_function(graph, "Count", ["v"], [count.name])
    last = graph[v.initializer.name]
    for _ in range(2):
        last = graph.add_op("Count", [graph["v"]], control_inputs=[last])
    graph.add_op("ReadVariableOp", [graph["v"]], name="read", attrs={"dtype": gd.float32}, control_inputs=[last])
    gd.inline_calls(graph)
    assert not graph.validate()
    assert len(graph.loop_frames()) == 3
    assert reference.run(graph, "read:0") == 6


def doubling_through_attributes(depth):
    """`Twice[f]` calls `f` twice, and each `F` is `Twice` of the one before it."""
    graph = chain(depth, 1)
    twice = chain(1, 2).library["F1"].to_proto()
    twice.signature.name = "Twice"
    twice.signature.attr.add(name="f", type="func")
    for node in twice.node_def:
        node.op, node.attr["f"].placeholder = "PartitionedCall", "f"
        node.input[0] = node.input[0].replace(":y:", ":output:")
        for name in ("Tin", "Tout"):
            node.attr[name].list.type.append(1)
    twice.ret["y"] = "n1:output:0"
    graph.library.add(twice)
    for level in range(1, depth + 1):
        proto = graph.library[f"F{level}"].to_proto()
        proto.node_def[0].op, proto.node_def[0].attr["f"].func.name = "Twice", f"F{level - 1}"
        graph.library.replace(proto)
    return graph


def many_large_branches():
    graph = chain(17, 2)
    graph.remove_node(graph["y"])
    proto = graph.library["F17"].to_proto()
    for index in range(50):
        proto.signature.name = f"Branch{index}"
        graph.library.add(proto)
    branches = [gd.FunctionRef(f"Branch{index}") for index in range(50)]
    graph.add_op("Case", [0, [graph["x"]]], attrs={"branches": branches, "Tout": [gd.float32]})
    return graph


def test_a_function_given_as_an_attribute():
    graph = doubling_through_attributes(2)
    gd.inline_calls(graph)
    assert len(graph.select(op="Neg")) == 4
    assert reference.run(graph, "y:0", {"x:0": 2}) == 2


def mistyped():
    graph = chain(1, 1)
    graph.library["F0"].body["n0"].attrs["T"] = gd.int32
    return graph


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: chain(0, 1, bottom="F0"), gd.UnsupportedError, "Recursive.*F0"),
        (lambda: chain(2, 1, bottom="F2"), gd.UnsupportedError, "Recursive.*F1"),
        (lambda: chain(60, 2), gd.LimitError, "limit"),
        (lambda: doubling_through_attributes(60), gd.LimitError, "limit"),
        (many_large_branches, gd.LimitError, "limit"),
    ],
)
def test_a_refusal_leaves_the_graph_as_it_was(make, error, message):
    graph = make()
    before = graph.to_bytes()
    with pytest.raises(error, match=message):
        gd.inline_calls(graph)
    assert graph.to_bytes() == before


def test_a_broken_body_is_refused_and_the_good_calls_stay_too():
    graph = mistyped()
    x = graph.tensor("x")
    graph.add_op(gd.make_function(graph, "Good", [x], [abs(x)]).name, [x])
    before = graph.to_bytes()
    with pytest.raises(gd.GraphError, match=r"Cannot inline.*n0"):
        gd.inline_calls(graph)
    assert graph.to_bytes() == before
