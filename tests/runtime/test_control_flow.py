import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import assert_runs_alike
from support.tf1 import built, placeholder, results_of, v1


def inputs():
    return placeholder("x", [2]), placeholder("n", dtype=tf.int32)


def cond_of_constants():
    _, n = inputs()
    return tf.cond(n > 1, lambda: tf.constant(1.0), lambda: tf.constant(2.0))


def nested_conds():
    x, n = inputs()
    return tf.cond(n > 0, lambda: tf.cond(n > 2, lambda: x * 2, lambda: -x), lambda: x + 5)


def switch_case():
    x, n = inputs()
    return tf.switch_case(n, [lambda: x, lambda: x * x, lambda: x - 1])


def counting_loop():
    x, n = inputs()
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * x + 1), (0, x))


def nested_loops_with_a_cond():
    x, n = inputs()

    def outer(i, y):
        step = lambda j, z: (j + 1, tf.cond(j % 2 > 0, lambda: z + x, lambda: z * 0.5))  # noqa: E731
        return i + 1, tf.while_loop(lambda j, _: j < i, step, (0, y))[1]

    return tf.while_loop(lambda i, _: i < n, outer, (0, x))


def loop_in_a_cond_then_another():
    x, n = inputs()

    def loop(start):
        return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y + x), (0, start))[1]

    return loop(tf.cond(n > 1, lambda: loop(x), lambda: -x))


def growing_loop():
    x, n = inputs()
    body = lambda i, y: (i + 1, tf.concat([y, x], 0))  # noqa: E731
    return tf.while_loop(
        lambda i, _: i < n, body, (0, x), shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]))
    )


def scan():
    x, n = inputs()
    return tf.scan(lambda total, row: total * 0.5 + row, tf.tile(x[None], [n + 1, 1]))


def gradient_of_a_loop():
    x, _ = inputs()
    return tf.gradients(tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y * x)), (0, x))[1], x)


def call_in_a_loop():
    x, n = inputs()
    step = tf.function(lambda y: y * 2 - 1)
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, step(y)), (0, x))


GRAPHS = [
    cond_of_constants,
    nested_conds,
    switch_case,
    counting_loop,
    nested_loops_with_a_cond,
    loop_in_a_cond_then_another,
    growing_loop,
    scan,
    gradient_of_a_loop,
    call_in_a_loop,
]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("build", GRAPHS)
def test_results_and_shapes_hold(build, functional):
    graph = built(build, functional)
    shapes = gd.infer_shapes(graph)
    for n in (0, 1, 4):
        feeds = {"x:0": np.float32([0.5, -1.5]), "n:0": n}
        assert_runs_alike(graph, results_of(graph), feeds)
        for name in results_of(graph):
            assert shapes[name].is_compatible_with(gd.Session(graph).run(name, feeds).shape)


def test_a_tensor_of_a_branch_not_taken_has_no_value():
    graph = built(nested_conds)
    with pytest.raises(gd.InvalidArgumentError, match="branch that was not taken"):
        gd.Session(graph).run("cond/add:0", {"x": [1, 2], "n": 1})


def test_a_tensor_in_a_loop_can_be_fetched_only_if_it_has_one_value():
    session = gd.Session(built(counting_loop))
    assert session.run("while/mul", {"x": [2, 3], "n": 1}).tolist() == [4, 9]
    with pytest.raises(gd.InvalidArgumentError, match="several iterations"):
        session.run("while/mul", {"x": [2, 3], "n": 2})
    with pytest.raises(gd.InvalidArgumentError, match="inside a loop"):
        session.run("y_1", {"x": [2, 3], "n": 2, "while/mul": [1, 1]})


@pytest.mark.parametrize("functional", [False, True])
def test_an_endless_loop_stops_at_the_time_limit(functional):
    graph = built(lambda: tf.while_loop(lambda x: x >= 0, lambda x: [x * 1], [placeholder("x")]), functional)
    with pytest.raises(gd.LimitError, match="time limit"):
        gd.Session(graph).run("y", {"x": 1}, time_limit=0.05)


def test_writes_in_a_loop_happen_once_for_each_iteration():
    def build():
        total = v1.Variable(0, name="total", use_resource=False)

        def body(i):
            with tf.control_dependencies([v1.assign_add(total, i)]):
                return [i + 1]

        return tf.while_loop(lambda i: i < 5, body, [0])

    session = gd.Session(built(build))
    session.run(targets=["total/Assign"])
    session.run("y")
    assert session.run("total") == 10
