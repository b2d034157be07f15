"""Weights in fewer bits: what the format would ruin stays, and a ruined model is refused."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import floats
from support.tf1 import built, placeholder

W, X = floats(64, 64), floats(64, 64)[::-1]
FRAGILE = {
    "mask": lambda x: tf.nn.softmax(x + np.where(np.eye(64), -1e9, W).astype("f")),
    "divisor": lambda x: x / np.where(np.eye(64), 1e-8, 1 + abs(W)).astype("f"),
    "logarithm": lambda x: tf.math.xlogy(x, np.where(np.eye(64), 1e-9, 1 + abs(W)).astype("f")),
}


def compressed(build, weights, **options):
    graph, report = built(lambda: build(placeholder("x", [64, 64]))), gd.OptimizeReport()
    return graph, gd.optimize(gd.Model(graph), weights=weights, report=report, **options).graph, report


@pytest.mark.parametrize("weights", ["float16", "int8"])
@pytest.mark.parametrize("name", FRAGILE)
def test_a_tensor_that_would_be_ruined_keeps_its_precision(name, weights):
    original, small, _ = compressed(lambda x: [FRAGILE[name](x), x @ W], weights, verify=False)
    assert len(small.select(op="Cast")) == 1
    np.testing.assert_array_equal(*(reference.run(graph, "y:0", {"x:0": X}) for graph in (small, original)))


def test_the_error_is_that_of_the_outputs():
    original, small, report = compressed(lambda x: x @ W, "int8", feeds={"x": X})
    errors = np.subtract(*(reference.run(graph, "y:0", {"x:0": X}) for graph in (small, original)))
    assert report.compression_error == pytest.approx(abs(errors).max(), rel=1e-3)


NEARLY_TIED = np.repeat(W[:, :1], 64, 1) * (1 + W / 1e5)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: tf.argmax(x @ NEARLY_TIED, 1), "changes in .* elements"),
        (lambda x: 1 / (x @ NEARLY_TIED - x @ NEARLY_TIED[:, ::-1]), "infinity"),
        (lambda x: (x @ NEARLY_TIED - x @ NEARLY_TIED[:, ::-1]) * 1e5, "is off by"),
    ],
)
def test_a_ruined_model_is_refused(build, reason):
    with pytest.raises(gd.VerificationError, match=f"would ruin.*{reason}"):
        compressed(build, "float16", exact=False)
