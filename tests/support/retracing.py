"""A shape edit, held against the same code traced at the new shape."""

import warnings

import numpy as np
import tensorflow as tf

import graphdef as gd

from support import reference


def traced(function, shape, dtype=tf.float32):
    """A frozen model of the function, with the input `x` and the output `y`."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    named = tf.function(lambda x: tf.identity(function(x), "y"), autograph=False)
    concrete = named.get_concrete_function(tf.TensorSpec(shape, dtype, "x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    model = gd.Model(graph := gd.Graph.from_proto(frozen.graph.as_graph_def()))
    model.signatures["serving_default"] = gd.Signature({"x": graph.tensor("x")}, {"y": graph.tensor("y")})
    return model


def outcome_of_edit(function, model, new, x, run=reference.run):
    """`patched`, `looped` or the refusal. An edit that is accepted must give what the function gives for `x`."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            edited = gd.edit(model, input_shapes={"x": new})
    except gd.InvalidArgumentError as error:
        return str(error)
    wanted = np.asarray(function(tf.constant(x)))
    np.testing.assert_allclose(run(edited.graph, "y:0", {"x:0": x}), wanted, rtol=1e-3, atol=1e-4, strict=True)
    return "looped" if any("in a loop" in str(warning.message) for warning in caught) else "patched"
