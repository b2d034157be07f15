"""Graphs that were saved for training: finding the model in them, and leaving the rest behind."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import floats
from support.tf1 import building, built, placeholder, v1


def ends(graph):
    report = gd.info(gd.Graph.from_proto(graph.as_graph_def()))
    return [[tensor["name"] for tensor in report[side]] for side in ("inputs", "outputs")]


@pytest.mark.parametrize(
    ("loss_of", "output"),
    [
        (lambda h, labels: -labels * tf.math.log(tf.nn.softmax(h, name="scores") + 1e-9), "scores:0"),
        (lambda h, labels: tf.square(tf.identity(h, "value") - labels), "value:0"),
    ],
)
def test_the_likely_output_is_the_prediction_and_not_the_loss(loss_of, output):
    with building() as graph:
        h = tf.nn.relu(placeholder("x", [None, 3]) @ v1.Variable(floats(3, 4))) @ v1.Variable(floats(4, 2))
        loss = tf.reduce_mean(loss_of(h, placeholder("labels", [None, 2])))
        v1.train.GradientDescentOptimizer(placeholder("rate", [])).minimize(loss)
    assert ends(graph) == [["x:0"], [output]]


def test_an_input_pipeline_is_pointed_out():
    with building() as graph:
        rows = v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(floats(2, 3))).get_next()
        tf.negative(rows, "y")
    assert ends(graph)[0] == ["IteratorGetNext:0"]
    with pytest.warns(gd.GraphWarning, match=r"inputs=\['IteratorGetNext:0'\] cuts it off"):
        gd.freeze(gd.Graph.from_proto(graph.as_graph_def()), outputs="y")


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("command", [gd.extract, gd.freeze])
def test_binding_a_flag_removes_its_dead_branch(command, functional):
    def build():
        x = placeholder("x")
        return tf.cond(placeholder("is_training", [], tf.bool), lambda: tf.sin(x), lambda: -x)

    graph = command(built(build, functional), outputs="y", bind={"is_training": False}).graph
    assert not graph.select(op=("Sin", "Switch", "Merge", "StatelessIf")) and not graph.library
    assert reference.run(graph, "y:0", {"x:0": 2}) == -2


@pytest.mark.parametrize("by_floor", [False, True])
@pytest.mark.parametrize(("keep", "draws"), [(1.0, 0), (0.5, 1)])
@pytest.mark.filterwarnings("ignore:.*unverified")
def test_a_dropout_that_keeps_everything_goes_without_being_asked(keep, draws, by_floor):
    def build():
        x, keep = placeholder("x", [None, 3]), placeholder("keep", [])
        return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x))) if by_floor else tf.nn.dropout(x, 1 - keep)

    graph = gd.optimize(built(build), bind={"keep": keep}).graph
    assert len(graph.select(op="RandomUniform")) == draws
    if not draws:
        np.testing.assert_array_equal(reference.run(graph, "y:0", {"x:0": floats(2, 3)}), floats(2, 3))


def test_a_dropout_that_keeps_everything_but_broadcasts_stays():
    def build():
        x, keep = placeholder("x", [None]), tf.constant([[1.0]])
        return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))

    assert reference.run(gd.optimize(built(build), exact=True).graph, "y:0", {"x:0": [2, 3]}).tolist() == [[2, 3]]
