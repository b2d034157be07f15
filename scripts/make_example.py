"""Build examples/classifier.pb: a small image classifier, frozen the TensorFlow 1 way. Its weights are random.

It keeps what freezing leaves behind: `/read` identities, unfolded batch norms, a dropout branch and shape arithmetic.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
DESTINATION = Path(__file__).parents[1] / "examples" / "classifier.pb"
IMAGE_SIZE = 28
CLASSES = 10


def variable(name, value):
    return v1.get_variable(name, initializer=value.astype(np.float32), use_resource=False)


def conv_block(x, filters, random):
    channels = x.shape[-1]
    kernel = variable("kernel", random.normal(0, np.sqrt(2 / (9 * channels)), (3, 3, channels, filters)))
    x, *_ = tf.raw_ops.FusedBatchNorm(
        x=tf.nn.conv2d(x, kernel, strides=1, padding="SAME"),
        scale=variable("gamma", random.uniform(0.8, 1.2, filters)),
        offset=variable("beta", random.normal(0, 0.1, filters)),
        mean=variable("moving_mean", random.normal(0, 0.1, filters)),
        variance=variable("moving_variance", random.uniform(0.5, 1.5, filters)),
        epsilon=1e-3,
        is_training=False,
    )
    return tf.nn.max_pool2d(tf.nn.relu(x), ksize=2, strides=2, padding="VALID")


def classifier():
    random = np.random.RandomState(0)  # unlike default_rng, its stream is the same in every NumPy
    x = v1.placeholder(tf.float32, [None, IMAGE_SIZE, IMAGE_SIZE, 1], name="image")
    is_training = v1.placeholder_with_default(False, [], name="is_training")
    for number, filters in enumerate([8, 16], start=1):
        with v1.variable_scope(f"conv{number}"):
            x = conv_block(x, filters, random)
    features = x.shape[1:].num_elements()
    with v1.variable_scope("flatten"):
        flat = tf.reshape(x, [tf.shape(x)[0], features])
    with v1.variable_scope("dropout"):
        kept = tf.cond(is_training, lambda: tf.nn.dropout(flat, rate=0.5, seed=1), lambda: tf.identity(flat))
    with v1.variable_scope("dense"):
        kernel = variable("kernel", random.normal(0, np.sqrt(1 / features), (features, CLASSES)))
        logits = tf.nn.bias_add(tf.matmul(kept, kernel), variable("bias", random.normal(0, 0.1, CLASSES)))
    return tf.nn.softmax(logits, name="probabilities")


def frozen_classifier():
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        output = classifier()
        session.run(v1.global_variables_initializer())
        return v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), [output.op.name])


if __name__ == "__main__":
    size = DESTINATION.write_bytes(frozen_classifier().SerializeToString(deterministic=True))
    print(f"{DESTINATION.name}: {size:,} bytes")
