"""Building and exporting TensorFlow 1 models."""

import tensorflow as tf

from support import reference, tf1

v1 = tf.compat.v1


def building(functional=True):
    return tf1.building(functional)


def export(folder, inputs, outputs, *, init=None):
    """Write the default graph as a SavedModel, once its variables are initialised."""
    graph = v1.get_default_graph()
    with reference.session(graph) as session:
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)},
            assets_collection=graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer() if init is None else init,
        )
        builder.save()
