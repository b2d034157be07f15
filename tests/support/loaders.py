"""Running what we write in TensorFlow. Feeds and results go by signature key."""

import tensorflow as tf

from support import reference

v1 = tf.compat.v1


def run_graph(model, feeds, graph=None):
    """Run a model that has no variables or assets, or `graph` under the same tensor names."""
    (signature,) = model.signatures.values()
    with reference.session(reference.imported(graph or model.graph)) as session:
        session.run([node.name for node in model.meta.init_ops])
        return _run(session, signature, feeds)


def run_in_session(folder, feeds, signature="serving_default", tags=("serve",)):
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        meta = v1.saved_model.load(session, list(tags), str(folder))
        return _run(session, meta.signature_def[signature], feeds)


def run_as_object(folder, feeds, signature="serving_default", tags=("serve",)):
    loaded = tf.saved_model.load(str(folder), list(tags))
    results = loaded.signatures[signature](**{key: tf.constant(value) for key, value in feeds.items()})
    return {key: value.numpy() for key, value in results.items()}


def _run(session, signature, feeds):
    fetches = {key: tensor.name for key, tensor in signature.outputs.items()}
    return session.run(fetches, {signature.inputs[key].name: value for key, value in feeds.items()})
