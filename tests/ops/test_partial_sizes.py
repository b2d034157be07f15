"""Partly known sizes flow through the ops that only move them."""

import pytest
import tensorflow as tf

import graphdef as gd

SIZES = {
    "pack": (lambda s: tf.stack([s[0], s[2], 7]), [None, 4, 7]),
    "concat": (lambda s: tf.concat([s[:-1], [9]], 0), [None, 3, 9]),
    "strided": (lambda s: s[::2], [None, 4]),
    "unpack": (lambda s: tf.stack(tf.unstack(s)[::2]), [None, 4]),
    "slice": (lambda s: tf.slice(s, [1], [-1]), [3, 4]),
    "gather": (lambda s: tf.gather(s, [2, 0]), [4, None]),
    "scalar gather": (lambda s: tf.expand_dims(tf.gather(s, 1), 0), [3]),
    "split": (lambda s: tf.split(s, [2, 1])[0], [None, 3]),
    "reshape": (lambda s: tf.reverse(tf.squeeze(tf.reshape(s, [1, -1])), [0]), [4, 3, None]),
}


def shapes_of(build, declared=(None, 3, 4)):
    """Ours and TensorFlow's."""
    with tf.Graph().as_default() as tf_graph:
        y = build(tf.compat.v1.placeholder(tf.float32, declared))
    graph = gd.Graph.from_proto(tf_graph.as_graph_def())
    return gd.infer_shapes(graph)[graph.tensor(y.name)].as_list(), y.shape


@pytest.mark.parametrize(("compute", "expected"), SIZES.values(), ids=SIZES)
def test_sizes_are_carried(compute, expected):
    ours, theirs = shapes_of(lambda x: tf.fill(compute(tf.shape(x)), 1.0))
    assert ours == expected
    assert tf.TensorShape(ours).is_subtype_of(theirs)


@pytest.mark.parametrize(
    ("declared", "target", "expected"),
    [
        ((None, 3, 4), lambda s: [s[0], -1], [None, 12]),
        ((None, None, 8), lambda s: [s[1], s[0], -1, 2], [None, None, 4, 2]),
        ((None, None, 8), lambda s: [s[0], -1], [None, None]),
        ((None, 8), lambda s: [s[0], s[0], -1], [None, None, None]),
        ((None, 8), lambda s: [s[0] * 2, -1], [None, None]),
    ],
)
def test_reshape_cancels_the_sizes_of_its_own_input(declared, target, expected):
    assert shapes_of(lambda x: tf.reshape(x, target(tf.shape(x))), declared)[0] == expected


def test_a_partly_known_begin_spoils_only_its_own_axis():
    assert shapes_of(lambda x: x[:, tf.shape(x)[0] :, 1:])[0] == [None, None, 3]
