"""Each pass, as the ops that are left and the results that TensorFlow gets."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import keras_models, reference
from support.op_cases import floats
from support.optimizing import ops_of, optimized
from support.tf1 import built, placeholder, v1

raw = tf.raw_ops
X = floats(2, 6, 6, 3)


def image(shape=(None, 6, 6, 3)):
    return placeholder("x", shape)


ALGEBRA = {
    "reshapes": (lambda x: tf.reshape(tf.expand_dims(tf.reshape(x, [-1, 108]), 0), [-1, 54]), {"Reshape": 1}),
    "reshape back": (lambda x: tf.abs(tf.reshape(tf.reshape(x, [-1]), [-1, 6, 6, 3])), {"Abs": 1}),
    "transposes": (lambda x: tf.transpose(tf.transpose(x, [0, 3, 1, 2]), [1, 0, 2, 3]), {"Transpose": 1}),
    "transpose back": (lambda x: tf.abs(tf.transpose(tf.transpose(x, [0, 3, 1, 2]), [0, 2, 3, 1])), {"Abs": 1}),
    "cast up and back": (lambda x: tf.abs(tf.cast(tf.cast(x, tf.float64), tf.float32)), {"Abs": 1}),
    "cast down and back": (lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32), {"Cast": 2}),
    "cast through integers": (lambda x: tf.cast(tf.cast(x, tf.int32), tf.float32), {"Cast": 2}),
    "neutral": (lambda x: tf.abs((1.0 * x + tf.zeros([3])) / tf.ones([6, 1]) - 0.0), {"Abs": 1}),
    "zero minus": (lambda x: 0.0 - x, {"Sub": 1}),
    "ones that broadcast": (lambda x: x[..., :1] * tf.ones([3]), {"StridedSlice": 1, "Mul": 1}),
    "ones over an unknown batch": (lambda x: x * tf.ones([2, 1, 1, 1]), {"Mul": 1}),
    "times zero": (lambda x: x * 0.0, {"Mul": 1}),
    "idle": (lambda x: tf.abs(tf.tile(tf.pad(-(-x), [[0, 0]] * 4), [1] * 4)), {"Abs": 1}),  # noqa: B002
    "flatten": (lambda x: tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:])]), {"Reshape": 1}),
    "duplicates": (lambda x: tf.sin(x + 2) * tf.sin(2 + x), {"AddV2": 1, "Sin": 1, "Mul": 1}),
    "not duplicates": (lambda x: (x - 2) * (2 - x), {"Sub": 2, "Mul": 1}),
    "signed zeros": (lambda x: tf.math.atan2(0.0, x) + tf.math.atan2(-0.0, x), {"Atan2": 2, "AddV2": 1}),
}


@pytest.mark.parametrize("name", ALGEBRA)
def test_algebra_and_folding(name):
    build, expected = ALGEBRA[name]
    assert ops_of(optimized(lambda: build(image()), {"x": X})) == expected


def test_random_ops_and_nodes_on_other_devices_are_not_merged():
    def build():
        with tf.device("/cpu:0"):
            placed = tf.sin(x := placeholder("x"))
        return [tf.random.uniform([2]) - tf.random.uniform([2]), placed + tf.sin(x)]

    ops = ops_of(gd.optimize(gd.Model(built(build)), outputs=["y", "y_1"]).graph)
    assert (ops["RandomUniform"], ops["Sin"]) == (2, 2)


LAYERS = {
    "Conv2D": lambda x: tf.nn.conv2d(x, floats(3, 3, 3, 6), 2, "SAME"),
    "DepthwiseConv2dNative": lambda x: tf.nn.depthwise_conv2d(x, floats(3, 3, 3, 2), [1] * 4, "SAME"),
    "Conv2DBackpropInput": lambda x: tf.nn.conv2d_transpose(x, floats(2, 2, 6, 3), [2, 12, 12, 6], 2),
    "BatchMatMulV2": lambda x: raw.BatchMatMulV2(x=x, y=floats(6, 3), adj_y=True),
}
STATISTICS = dict(zip(["scale", "offset", "mean", "variance"], (floats(6, low=0.5, seed=seed) for seed in range(4))))
NORMS = {
    "v1": lambda y: raw.FusedBatchNorm(x=y, is_training=False, **STATISTICS)[0],
    "v2": lambda y: raw.FusedBatchNormV2(x=y, is_training=False, epsilon=0.1, **STATISTICS)[0],
    "v3 after a bias": lambda y: raw.FusedBatchNormV3(x=tf.nn.bias_add(y, floats(6)), is_training=False, **STATISTICS)[
        0
    ],
    "spelled out": lambda y: tf.nn.batch_normalization(y + floats(1, 1, 1, 6), variance_epsilon=1e-3, **STATISTICS),
    "divided": lambda y: (y - STATISTICS["mean"]) / STATISTICS["variance"],
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layer", LAYERS)
def test_batch_norm_is_folded(layer, norm):
    graph = optimized(lambda: NORMS[norm](LAYERS[layer](image())), {"x": X}, tolerance=1e-4)
    assert ops_of(graph) == {layer: 1, "BiasAdd": 1}


@pytest.mark.parametrize(
    "after",
    [
        lambda y: raw.FusedBatchNormV3(x=y, is_training=True, **STATISTICS)[0],
        lambda y: y * floats(6, 1),
        lambda y: y * np.float32([1, 2, 3, 4, 5, np.inf]),
        lambda y: STATISTICS["scale"] / y,
    ],
)
def test_what_is_no_scale_of_channels_is_not_folded(after):
    graph = optimized(lambda: after(tf.nn.conv2d(image(), floats(3, 3, 3, 6), 1, "SAME")), {"x": X}, tolerance=1e-4)
    np.testing.assert_array_equal(graph.select(op="Conv2D")[0].input_node(1).attrs["value"], floats(3, 3, 3, 6))


def test_folding_leaves_shared_weights_as_they_are_for_their_other_reader():
    def build():
        x, weights = placeholder("x", [1, 3]), tf.constant(floats(3, 3))
        return ((x @ weights) * floats(3)) @ weights

    assert ops_of(optimized(build, {"x": floats(1, 3)})) == {"MatMul": 2}


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [2, 3])
def test_a_dilated_convolution_is_collapsed(padding, size):
    def build():
        conv = lambda x, _, padding: tf.nn.conv2d(x, floats(size, size, 3, 2), 1, padding)  # noqa: E731
        return v1.nn.with_space_to_batch(image([None, 9, 10, 3]), [3, 2], padding, conv, [size, size, 3, 2])

    assert ops_of(optimized(build, {"x": floats(2, 9, 10, 3)})) == {"Conv2D": 1}


def test_a_dilated_convolution_in_one_dimension_is_collapsed():
    build = lambda: tf.nn.convolution(image([None, 9, 3]), floats(3, 3, 2), padding="SAME", dilations=2)  # noqa: E731
    assert ops_of(optimized(build, {"x": floats(2, 9, 3)})) == {"ExpandDims": 1, "Conv2D": 1, "Squeeze": 1}


def old_dropout(x):
    keep = placeholder("keep")
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


@pytest.mark.parametrize(
    "dropout",
    [
        old_dropout,
        lambda x: tf.nn.dropout(x, 0.25),
        lambda x: tf.nn.dropout(x, placeholder("rate")),
        lambda x: tf.nn.experimental.stateless_dropout(x, 0.25, [1, 2]),
        lambda x: tf.debugging.check_numerics(v1.Print(x, [x]), "x"),
    ],
)
def test_strip_training(dropout):
    model, report = gd.Model(built(lambda: tf.sin(dropout(image())))), gd.OptimizeReport()
    assert ops_of(gd.optimize(model, strip_training=True, report=report).graph) == {"Sin": 1}
    assert report.verdict.is_verified or "Print" in report.verdict.reason  # which has no kernel


def test_a_random_mask_that_is_no_dropout_stays():
    model = gd.Model(built(lambda: (x := image()) * 3.0 * tf.cast(tf.random.uniform(tf.shape(x)) >= 0.5, tf.float32)))
    assert "RandomUniform" in ops_of(gd.optimize(model, strip_training=True, verify=False).graph)


@pytest.mark.parametrize(("kind", "ratio"), [("float16", 0.55), ("int8", 0.32)])
def test_weights_in_fewer_bits(kind, ratio):
    model, report = gd.Model(built(lambda: placeholder("x", [1, 64]) @ floats(64, 64))), gd.OptimizeReport()
    result = gd.optimize(model, weights=kind, report=report)
    assert len(result.graph.to_bytes()) < ratio * len(model.graph.to_bytes())
    got, want = (reference.run(m.graph, "y:0", {"x:0": floats(1, 64) / 2}) for m in (result, model))
    assert 0 < np.abs(got - want).max() < 4 * report.compression_error < 0.5


def test_each_pass_runs_alone_or_is_skipped():
    def build():
        return tf.abs(tf.identity(placeholder("x")) * (tf.constant(3.0) - 2))

    assert ops_of(optimized(build, {"x": 1}, passes=["identities"])) == {"Sub": 1, "Mul": 1, "Abs": 1}
    assert ops_of(optimized(build, {"x": 1}, skip=["algebra"])) == {"Mul": 1, "Abs": 1}
    with pytest.raises(gd.InvalidArgumentError, match="Did you mean 'algebra'"):
        optimized(build, skip=["algebr"])


@pytest.mark.parametrize("name", keras_models.NAMES)
def test_keras_models_are_optimised_and_verified(name, tmp_path_factory):
    exported = keras_models.exported(name, tmp_path_factory)
    model, report = gd.load(exported.path), gd.OptimizeReport()
    result = gd.optimize(model, feeds=exported.feeds, report=report)
    assert report.verdict.is_verified and report.after.nodes < report.before.nodes
    assert not [op for op in ops_of(result.graph) if ("BatchNorm" in op and "cnn" in name) or op.startswith("_")]
    assert result.graph.to_bytes() == gd.optimize(model, verify=False).graph.to_bytes()
    for key, value in gd.Session(result).run_signature(exported.feeds).items():
        np.testing.assert_allclose(value, exported.results[key], rtol=1e-3, atol=1e-5)


def test_each_tensor_knows_which_one_it_stands_for():
    def build():
        product = tf.matmul(placeholder("x", [2, 3]), floats(3, 3), name="product")
        return tf.nn.relu(tf.identity(tf.multiply(product, floats(3), "scaled"), "same"), "active")

    small = gd.optimize(gd.Model(built(build)))
    by_op = {small.graph.tensor(name).node.op: origin for name, origin in small._stands_for.items()}
    assert by_op == {"Placeholder": "x:0", "MatMul": "scaled:0", "Relu": "active:0"}
