"""A custom gradient is honoured where the file holds it, and refused where it does not."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.tf1 import built, placeholder

X = np.float32([0.5, -1, 2])


@tf.custom_gradient
def reversed_gradient(x):
    return tf.identity(x), lambda grad: -grad


@tf.custom_gradient
def captures_its_result(x):
    y = tf.exp(x)
    return y, lambda grad: grad * y * x


@tf.custom_gradient
def two_results(x, k):
    return (x * k, x + k), lambda first, second: (first * 5, second * 7)


@tf.custom_gradient
def swish_in_name_only(x):
    return x * tf.sigmoid(x), lambda grad: grad * 3


FUNCTIONS = {
    "reversed": lambda x: reversed_gradient(x) * x,
    "captures": lambda x: captures_its_result(x * 2),
    "two results": lambda x: tf.add(*two_results(x, x * x)),
    "in a call": lambda x: tf.function(captures_its_result, autograph=False)(tf.sin(x)),
    "like swish": swish_in_name_only,
    "swish": tf.nn.silu,
    "stopped": lambda x: tf.stop_gradient(x) * x,
}


def saved(function, folder):
    root = tf.Module()
    root.serve = tf.function(lambda x: {"y": function(x)}, [tf.TensorSpec([3])], autograph=False)
    tf.saved_model.save(root, str(folder), root.serve, tf.saved_model.SaveOptions(experimental_custom_gradients=True))
    return gd.load(folder)


def ours(model):
    signature = model.signatures["serving_default"]
    (slope,) = gd.gradients(signature.outputs["y"], signature.inputs["x"])
    return gd.Session(model).run(slope, {signature.inputs["x"]: X})


def theirs(function):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(X))
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_saved_model_has_the_gradient_that_was_written(tmp_path, name):
    np.testing.assert_allclose(ours(saved(FUNCTIONS[name], tmp_path)), theirs(FUNCTIONS[name]), rtol=1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("transform", [gd.freeze, gd.optimize])
def test_no_rewrite_puts_another_gradient_in_its_place(tmp_path, name, transform):
    transform(saved(FUNCTIONS[name], tmp_path / "source")).save(tmp_path / "out")
    if name in ("swish", "stopped"):
        np.testing.assert_allclose(ours(gd.load(tmp_path / "out")), theirs(FUNCTIONS[name]), rtol=1e-5)
    else:
        with pytest.raises(gd.UnsupportedError, match="custom gradient"):
            ours(gd.load(tmp_path / "out"))


def test_a_graph_def_has_only_the_name_of_the_gradient():
    graph = built(lambda: reversed_gradient(placeholder("x")))
    before = graph.to_bytes()
    with pytest.raises(gd.UnsupportedError, match="custom gradient"):
        gd.gradients(graph.tensor("y"), graph.tensor("x"))
    assert graph.to_bytes() == before
