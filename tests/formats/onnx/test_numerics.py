"""Where ONNX Runtime's own op would give another number than TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.tf1 import built, placeholder


def both(function, x):
    graph = built(lambda: function(placeholder("x", x.shape, x.dtype)))
    return gd.Session(graph, backend="onnxruntime").run("y", {"x": x}), reference.run(graph, "y:0", {"x:0": x})


def test_the_tail_of_erfc():
    np.testing.assert_allclose(*both(tf.math.erfc, np.float32([*np.linspace(-4, 9, 500), 0, 30, np.inf])), rtol=2e-5)


def test_gelu_keeps_its_short_form():
    graph = built(lambda: tf.nn.gelu(placeholder("x", [4])))
    assert "Exp" not in {node.op_type for node in gd.to_onnx(gd.Model(graph)).graph.node}


@pytest.mark.parametrize("reduce", [tf.reduce_max, tf.reduce_min])
def test_nan_in_an_extreme(reduce):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.nan], [np.inf, 0, -np.inf], [-3, -2, -1], [0, 0, 0]])
    np.testing.assert_array_equal(*both(lambda x: reduce(x, 1), x))


def test_an_integer_product_is_exact_or_fails():
    np.testing.assert_array_equal(*both(tf.reduce_prod, np.int64([2**26 + 1, -(2**26) - 1])))
    with pytest.raises(gd.GraphError, match="ONNX Runtime"):
        both(tf.reduce_prod, np.int64([2**30 + 1, 2**30 + 1]))
