import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.ir import kinds
from graphdef.rewrite.raising import raise_control_flow, raise_loops

from support import reference
from support.tf1 import built, placeholder, results_of, v1


def nested_conds(x, n):
    return tf.cond(n > 0, lambda: tf.cond(n > 2, lambda: x * 2, lambda: tf.ones(2)), lambda: x)


def conds_on_one_predicate(x, n):
    p = n > 1
    a, b = tf.cond(p, lambda: (tf.exp(x) + 1, tf.exp(x)), lambda: (x, -x))
    return b, tf.cond(p, lambda: tf.exp(x) * a, lambda: b + 1)


def switch_case(x, n):
    return tf.switch_case(n, [lambda: x, lambda: x * x, lambda: x - 1])


def value_index(x, n):
    no, yes = tf.raw_ops.Switch(data=x, pred=n > 1)
    return list(tf.raw_ops.Merge(inputs=[yes * 2, no]))


def asserted(x, n):
    with tf.control_dependencies([tf.Assert(n < 9, [x])]):
        return x + 1


def nested_loops_with_a_cond(x, n):
    def step(j, z):
        return j + 1, tf.cond(j % 2 > 0, lambda: z + x, lambda: z * 0.5)

    return tf.while_loop(
        lambda i, _: i < n, lambda i, y: (i + 1, tf.while_loop(lambda j, _: j < i, step, (0, y))[1]), (0, x)
    )


def scan(x, n):
    return tf.scan(lambda total, row: total * 0.5 + row, tf.tile(x[None], [n + 1, 1]))


def scan_in_a_cond(x, n):
    return tf.cond(n > 0, lambda: scan(x, n)[-1], lambda: -x)


def nested_maps(x, n):
    return tf.map_fn(lambda row: tf.map_fn(tf.sin, row), tf.tile(x[None], [n + 1, 1]))


def growing_array(x, n):
    def step(i, array):
        return i + 1, tf.cond(i > 0, lambda: array.write(i, x * 2), lambda: array.write(i, x))

    array = tf.while_loop(lambda i, _: i <= n, step, (0, tf.TensorArray(tf.float32, 0, dynamic_size=True)))[1]
    return array.concat(), array.size(), tf.TensorArray(tf.float32, 2).split(x, [1, 1]).read(1)


def gradient_of_a_scan(x, n):
    return tf.gradients(scan(x, n) ** 2, x)


def writes_beside_the_flow(x, n):
    array = tf.TensorArray(tf.float32, 2)
    with tf.control_dependencies([array.write(0, x).flow]):
        return array.write(1, -x).stack()


def resource_written_in_a_loop(x, n):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="v")

    def step(i):
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)]):
            return i + 1

    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=x)]):
        count = tf.while_loop(lambda i: i < n, step, [0])
    with tf.control_dependencies(tf.nest.flatten(count)):
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


PURE_ARRAYS = [scan, scan_in_a_cond, nested_maps, growing_array]
GRAPHS = [
    nested_conds,
    conds_on_one_predicate,
    switch_case,
    value_index,
    asserted,
    nested_loops_with_a_cond,
    *PURE_ARRAYS,
    gradient_of_a_scan,
    writes_beside_the_flow,
]


def graph_of(build):
    return built(lambda: build(placeholder("x", [2]), placeholder("n", dtype=tf.int32)))


def ops_of(graph):
    return {node.op for node in graph.op_nodes()}.union(*(function.callees for function in graph.library))


def assert_same_results(raised, original):
    names = results_of(original)
    for n in (0, 1, 4):
        feeds = {f"{name}:0": value for name, value in {"x": np.float32([0.5, -1.5]), "n": n}.items() if name in raised}
        wanted = reference.run(original, names, feeds)
        for results in (reference.run(raised, names, feeds), gd.Session(raised).run(names, feeds)):
            for got, want in zip(results, wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("build", GRAPHS)
def test_results_hold_and_no_control_flow_is_left(build, optimized):
    original = graph_of(build)
    graph = original.copy()
    if optimized:
        graph = gd.optimize(gd.Model(graph), outputs=results_of(original)).graph
    raise_control_flow(graph)
    assert ops_of(graph).isdisjoint(kinds.CONTROL_FLOW)
    if build in PURE_ARRAYS:
        assert not any(op.startswith("TensorArray") or op == "While" for op in ops_of(graph))
    assert_same_results(graph, original)


def test_raise_loops_leaves_outer_conds_and_other_loops():
    original = graph_of(lambda x, n: (scan_in_a_cond(x, n), scan(x, n)))
    graph = original.copy()
    raise_loops(graph, graph.ancestors(graph["y"]))
    assert len(graph.select(op="StatelessWhile")) == len(graph.loop_frames()) == 1
    assert graph["cond/Merge"].op == "Merge"
    assert_same_results(graph, original)


def test_every_write_to_a_resource_in_a_loop_runs():
    original = graph_of(resource_written_in_a_loop)
    graph = original.copy()
    raise_loops(graph)
    assert len(graph.select(op="While")) == 1
    assert_same_results(graph, original)


def test_a_failing_assert_still_fails():
    graph = graph_of(asserted)
    raise_control_flow(graph)
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        reference.run(graph, ["y:0"], {"x:0": [1, 2], "n:0": 9})


def ref_written_in_a_loop(x, n):
    variable = v1.Variable(0, use_resource=False)
    return tf.while_loop(lambda i: i < n, lambda i: i + v1.assign_add(variable, 1, name="culprit"), [0])


def unrelated_merge(x, n):
    arms = [tf.raw_ops.Switch(data=x, pred=n > limit)[1] for limit in (0, 1)]
    return tf.raw_ops.Merge(inputs=arms, name="culprit")[0]


def result_in_a_branch(x, n):
    tf.negative(tf.raw_ops.Switch(data=x, pred=n > 0)[1], name="culprit")
    return scan(x, n)


@pytest.mark.parametrize("build", [ref_written_in_a_loop, unrelated_merge, result_in_a_branch])
def test_a_refusal_names_the_node_and_changes_nothing(build):
    graph = graph_of(build)
    before = graph.to_bytes()
    with pytest.raises(gd.UnsupportedError, match="culprit"):
        raise_control_flow(graph)
    assert graph.to_bytes() == before
