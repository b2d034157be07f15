"""TensorFlow as the reference, with Grappler off."""

import tensorflow as tf

v1 = tf.compat.v1
tf.get_logger().setLevel("ERROR")


def graph_def_of(graph):
    """TensorFlow's message for one of our graphs, or for a GraphDef of either class."""
    return v1.GraphDef.FromString(graph.to_bytes() if hasattr(graph, "to_bytes") else graph.SerializeToString())


def imported(graph):
    with tf.Graph().as_default() as tf_graph:
        tf.import_graph_def(graph_def_of(graph), name="")
    return tf_graph


def session(tf_graph):
    config = v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=20_000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=tf_graph, config=config)


def run(graph, fetches, feeds=None):
    with session(imported(graph)) as sess:
        return sess.run(fetches, feeds)
