"""From the bytes of a GraphDef to a graph, on each side."""


def our_graph(data):
    import graphdef as gd

    return gd.Graph.from_proto(data)


def tensorflow_graph(data):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
    return graph
