"""Whole Keras applications, with random weights and small images."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import floats

IMAGE = floats(1, 32, 32, 3, low=0, high=1)


@pytest.fixture(scope="module", params=["ResNet50", "MobileNetV2", "EfficientNetB0"])
def application(request, tmp_path_factory):
    keras.utils.set_random_seed(0)
    network = getattr(keras.applications, request.param)(weights=None, input_shape=(32, 32, 3), include_top=False)
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):  # as after training: signals neither fade nor explode
            layer.momentum = 0.0
    network(floats(16, 32, 32, 3, low=0, high=1), training=True)
    path = tmp_path_factory.mktemp(request.param)
    network.export(str(path), input_signature=[tf.TensorSpec((None, 32, 32, 3), name="image")], verbose=False)
    return network, gd.load(path)


def assert_near(got, want, tolerance):
    assert np.abs(got - want).max() < tolerance * np.abs(want).max()


def test_no_batch_norm_is_left_after_a_convolution(application):
    network, model = application
    report = gd.OptimizeReport()
    result = gd.optimize(model, feeds={"image": IMAGE}, report=report)
    assert report.verdict.is_verified
    for conv in result.graph.select(op=["Conv2D", "DepthwiseConv2dNative"]):
        layer = next((node for node in conv.output().consumers if node.op == "BiasAdd"), conv)
        followers = [node for node in layer.output().consumers if any(t.node.op == "Const" for t in node.inputs)]
        assert not [node for node in followers if node.op in ("Mul", "AddV2", "Sub", "BiasAdd") or "Norm" in node.op]
    assert_near(gd.Session(result).run("output_0", {"image": IMAGE}), network(IMAGE).numpy(), 5e-3)


@pytest.mark.filterwarnings("ignore:.*custom gradient")
def test_the_gradient_matches_the_tape(application):
    network, model = application
    model, image = model.copy(), tf.constant(IMAGE)
    with tf.GradientTape() as tape:
        tape.watch(image)
        y = network(image)
    ends = model.signatures["serving_default"]
    (grad,) = gd.gradients(ends.outputs["output_0"], ends.inputs["image"])
    # Rounding puts a few of a million ReLUs on the other side of their kink.
    assert_near(gd.Session(model).run(grad, {"image": IMAGE}), tape.gradient(y, image).numpy(), 5e-2)
