"""Random graphs with control edges, conds, loops, shared weights and functions keep their results under each pass."""

import random

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.passes.pipeline import PASSES

from support import reference
from support.op_cases import floats
from support.tf1 import built, placeholder, results_of


class Program:
    """Every value is a 2x3 matrix."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.flags = [placeholder("p", dtype=tf.bool), placeholder("q", dtype=tf.bool), tf.constant(seed % 2 == 0)]
        self.weights = tf.constant(floats(3, 3) / 2)
        self.inputs = [placeholder("x", [2, 3]), placeholder("z", [None, 3])]

    def block(self, values, depth):
        values = list(values)
        for _ in range(self.random.randint(1, 4) if depth < 2 else 10):
            waits = self.random.sample(values, self.random.choice([0, 0, 0, 1]))
            with tf.control_dependencies([tf.group(*waits)] if waits and self.random.random() < 0.3 else waits):
                values.append(self.step(values, depth))
        return values[-1] + self.random.choice(values) if self.random.random() < 0.7 else values[-1]

    def step(self, values, depth):
        a, b = self.random.choice(values[-3:]), self.random.choice(values)
        flag, seed = self.random.choice(self.flags), self.random.random()
        steps = [
            lambda: tf.identity(a),
            lambda: tf.identity_n([a, b])[1],
            lambda: a * 1.0 + 0.0,
            lambda: tf.tanh(a) - tf.tanh(a) * b,
            lambda: tf.constant(floats(2, 3)) * tf.constant(2.0),
            lambda: tf.nn.bias_add(a @ self.weights, floats(3)) * floats(3, seed=1) - 0.5,
            lambda: tf.transpose(tf.transpose(a)),
            lambda: tf.reshape(tf.reshape(a, [-1]), tf.raw_ops.Shape(input=b)),
            lambda: tf.fill([2, 3], tf.cast(tf.raw_ops.Size(input=a), tf.float32)),
            lambda: tf.where(flag, a, b),
        ]
        if depth:
            inner = lambda *more: self.block([*values[-2:], *more], depth - 1)  # noqa: E731

            def function(x):
                return tf.sin(x) * 1.0 + tf.identity(x)

            def loop():
                turns, shapes = self.random.randint(0, 3), (tf.TensorShape([]), tf.TensorShape([None, 3]))
                body = lambda i, y: (i + 1, tf.tanh(inner(y)))  # noqa: E731
                return tf.while_loop(lambda i, _: i < turns, body, (0, a), shape_invariants=shapes)[1]

            steps += [lambda: tf.cond(flag, inner, inner), lambda: tf.cond(flag, inner, lambda: b), loop]
            steps += [lambda: tf.function(function, autograph=False)(a)]
        return tf.ensure_shape(self.random.choice(steps)(), [None, 3]) if seed < 0.1 else self.random.choice(steps)()


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_results_hold(seed, functional):
    def build():
        program = Program(seed)
        return [program.block(program.inputs, 2) for _ in range(2)]

    graph = built(build, functional)
    outputs = results_of(graph)
    cases = [{"x:0": floats(2, 3), "z:0": floats(2, 3, seed=1), "p:0": p, "q:0": q} for p in (0, 1) for q in (0, 1)]

    def results(graph):
        with reference.session(reference.imported(graph)) as session:
            return [session.run(outputs, case) for case in cases]

    wanted = results(graph)
    for passes in (None, *([name] for name in PASSES)):
        result = gd.optimize(gd.Model(graph), inputs=list(cases[0]), outputs=outputs, passes=passes, verify=not passes)
        assert not result.graph.validate()
        np.testing.assert_allclose(results(result.graph), wanted, rtol=1e-3, atol=1e-4, err_msg=str(passes))
