"""Checks against TensorFlow for ops that pass handles, or keep state from run to run."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import assert_close

raw = tf.raw_ops


class refused:
    """A step that fails in TensorFlow, and so must fail here."""

    def __init__(self, fetch):
        self.fetch = fetch


def hidden(value):
    """A tensor whose shape is not known before it runs."""
    return raw.PlaceholderWithDefault(input=value, shape=None)


def built(build):
    """Our graph, and what `build` returned when it made that graph in TensorFlow."""
    with tf.Graph().as_default() as tf_graph:
        made = build()
    return gd.Graph.from_proto(tf_graph.as_graph_def()), made


def run(session, fetch):
    if isinstance(fetch, tf.Operation):
        return session.run([], targets=[fetch.name])
    return session.run(fetch.name)


def check_steps(build, tolerance=None):
    """`build` gives tensors and operations. Each is one run of the same session, checked for value and shape."""
    graph, steps = built(lambda: tf.nest.flatten(list(build())))
    assert steps
    assert not [problem for problem in gd.check(gd.Model(graph)) if problem.code == "shape"]
    shapes, ours, imported = gd.infer_shapes(graph), gd.Session(graph), reference.imported(graph)
    with reference.session(imported) as theirs:
        for step in steps:
            if isinstance(step, refused):
                with pytest.raises(tf.errors.OpError):
                    theirs.run(step.fetch.name)
                with pytest.raises(gd.GraphError):
                    run(ours, step.fetch)
                continue
            want, got = theirs.run(step.name), run(ours, step)
            if not isinstance(step, tf.Operation):
                assert_close(got, want, tolerance)
                shape, expected = shapes[graph.tensor(step.name)], imported.get_tensor_by_name(step.name).shape
                assert shape.is_compatible_with(got.shape), f"{step.name}: {shape} is untrue"
                if expected.is_compatible_with(got.shape):
                    assert tf.TensorShape(shape.as_list()).is_subtype_of(expected), f"{step.name}: {shape} is vague"


def new_variable(value, is_resource):
    """The ref or handle, its initialiser, and a tensor that reads it."""
    value = np.asarray(value)
    dtype = tf.as_dtype(value.dtype)
    if is_resource:
        name = tf.compat.v1.get_default_graph().unique_name("shared")
        handle = raw.VarHandleOp(dtype=dtype, shape=value.shape, shared_name=name)
        return (
            handle,
            raw.AssignVariableOp(resource=handle, value=value),
            raw.ReadVariableOp(resource=handle, dtype=dtype),
        )
    ref = raw.VariableV2(dtype=dtype, shape=value.shape)
    return ref, raw.Assign(ref=ref, value=value).op, tf.identity(ref)


def op(op_type, *inputs, **attrs):
    """An operation, with its inputs by position."""
    names = [arg.name for arg in gd.OpRegistry()[op_type].inputs]
    made = getattr(raw, op_type)(**dict(zip(names, inputs, strict=True)), **attrs)
    return made if isinstance(made, tf.Operation) else tf.nest.flatten(made)[0].op
