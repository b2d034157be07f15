import pickle

import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.graphs import node, placeholder, read, typed


def names(nodes):
    return " ".join(node.name for node in nodes)


@pytest.fixture(scope="module")
def nested_loops():
    """TensorFlow's own graph of two TensorFlow 1 loops, one inside the other, around a branch."""

    def inner(i):
        step = lambda j: tf.cond(j > 1, lambda: j + 2, lambda: j + 1)  # noqa: E731
        return tf.while_loop(lambda j: j < i + 2, step, [i], name="inner")

    reference.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as tf_graph:
            tf.identity(tf.while_loop(lambda i: i < 9, inner, [0], name="outer"), name="y")
    finally:
        reference.v1.enable_control_flow_v2()
    return tf_graph


def test_order_through_loops(nested_loops):
    proto = nested_loops.as_graph_def()
    graph = gd.Graph.from_proto(proto)
    assert graph.validate() == []
    in_order = reference.v1.GraphDef(node=[proto.node[node.id - 2] for node in graph.topological_order()])
    assert names(gd.Graph.from_proto(in_order).topological_order()) == names(in_order.node)
    graph = gd.Graph.from_proto(reference.v1.GraphDef(node=reversed(proto.node)))
    place = {node: index for index, node in enumerate(graph.topological_order())}
    backwards = [e for e in graph.edges() if e.src.is_op and e.dst.is_op and place[e.src] > place[e.dst]]
    assert len(place) == len(proto.node)
    assert [(edge.src.op, edge.dst.op) for edge in backwards] == [("NextIteration", "Merge")] * 2


def test_frames_are_tensorflows(nested_loops):
    outer, inner = gd.Graph.from_proto(nested_loops.as_graph_def()).loop_frames()
    assert (outer.name, outer.parent) == ("outer/while_context", None)
    assert (inner.name, inner.parent) == ("outer/inner/while_context", outer)
    expected = {}
    for op in nested_loops.get_operations():
        # TensorFlow counts an Exit to the loop around it.
        context = (op.inputs[0].op if op.type == "Exit" else op)._control_flow_context
        if loop := context and context.GetWhileContext():
            expected[op.name] = loop.name
    assert {node.name: frame.name for frame in (outer, inner) for node in frame.nodes} == expected


def test_frames_that_conflict_are_refused():
    graph = read(placeholder("x"), typed("e", "Enter", "x", frame_name="s: 'f'"), typed("n", "Add", "e", "x"))
    with pytest.raises(gd.InvalidArgumentError, match="different frames: loop 'f' and outside any loop"):
        graph.loop_frames()


def test_ancestors_and_descendants():
    graph = read(placeholder("x"), node("c", "NoOp"), typed("a", "Neg", "x", "^c"), typed("b", "Neg", "a"))
    assert names(graph.ancestors(graph.tensor("a"))) == "x c a"
    assert names(graph.ancestors(graph["b"], follow=lambda edge: not edge.is_control)) == "x a b"
    assert names(graph.descendants([graph["c"], graph["b"]])) == "c a b"
    assert names(graph.topological_order([graph["b"], graph["a"]])) == "a b"
    for walk in (graph.ancestors, graph.descendants, graph.topological_order):
        with pytest.raises(gd.InvalidArgumentError, match="different graph"):
            walk([graph.copy()["a"]])


def test_a_cycle_is_named_without_the_nodes_around_it():
    graph = read(node("after", "NoOp", "^a"), node("a", "NoOp", "^b"), node("b", "NoOp", "^a", "^c"), node("c", "NoOp"))
    with pytest.raises(gd.InvalidArgumentError, match=r"cycle through 'a', 'b'$"):
        graph.topological_order()
    assert names(graph.ancestors(graph["a"])) == "a b c"


def test_a_long_chain_needs_no_recursion():
    length, proto = 100_000, gd.proto.GraphDef()
    for index in reversed(range(length)):
        proto.node.add(name=f"n{index}", op="NoOp", input=[f"^n{index - 1}"] if index else [])
    graph, last = pickle.loads(pickle.dumps(((graph := gd.Graph.from_proto(proto)), graph[f"n{length - 1}"])))
    assert graph.topological_order() == list(graph)[::-1]
    assert len(graph.ancestors(last)) == len(graph.descendants(graph["n0"])) == length
    graph.add_control_edge(last, graph["n0"])
    assert [problem.code for problem in graph.validate()] == ["cycle"]
