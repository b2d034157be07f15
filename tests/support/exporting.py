"""Building and exporting TensorFlow 1 models."""

import contextlib

import tensorflow as tf

from support import reference

v1 = tf.compat.v1


@contextlib.contextmanager
def building(functional=True):
    """A new default graph. Unless `functional`, its conds and loops are made of Switch and Merge nodes."""
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            v1.set_random_seed(0)
            yield graph
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()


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
