"""Graphs built with TensorFlow, with Switch and Merge or with functional control flow."""

from contextlib import contextmanager

import tensorflow as tf

import graphdef as gd

v1 = tf.compat.v1


@contextmanager
def building(functional=False):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            v1.set_random_seed(0)
            yield graph
    finally:
        v1.enable_control_flow_v2()


def built(build, functional=False):
    """Our graph of what `build()` makes. Its results are named `y`, `y_1` and so on."""
    with building(functional) as graph:
        for result in tf.nest.flatten(build()):
            tf.identity(result, name="y")
    return gd.Graph.from_proto(graph.as_graph_def())


def results_of(graph):
    return [
        f"{node.name}:0" for node in graph.op_nodes() if node.name.partition("_")[0] == "y" and "/" not in node.name
    ]


def placeholder(name, shape=(), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name=name)
