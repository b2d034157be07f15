"""Small models that TensorFlow exports once for each test run, and its two loaders."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from support import loaders, reference
from support.reference import v1

X = np.float32([[1, 2]])
WORDS = np.array([b"b", b"zz"], object)


def exported(write):
    """Turn a function that fills a folder into one that puts a fresh copy of that folder at a path."""

    @functools.cache
    def original():
        root = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        (root / "vocab.txt").write_text("a\nb\nc\n")
        write(root / "model", str(root / "vocab.txt"))
        (root / "vocab.txt").unlink()
        return root / "model"

    return lambda path: shutil.copytree(original(), path)


def _file_table(lookup, vocabulary):
    return lookup.StaticHashTable(lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), -1)


@exported
def module(folder, vocabulary):
    """For X and WORDS: y = [[8, 11]], ids = [1, -1], codes = [20, 0]."""
    root, offset = tf.Module(), tf.constant([1.0, 1.0])
    root.kernel = tf.Variable([[1.0, 2.0], [3.0, 4.0]], name="dense/kernel")
    root.words = _file_table(tf.lookup, vocabulary)
    root.codes = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [10, 20]), 0)

    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.string)], autograph=False)
    def serve(x, words):
        with tf.device("/CPU:0"):
            y = tf.add(tf.matmul(x, root.kernel, name="product"), offset)
        return {"y": y, "ids": root.words.lookup(words), "codes": root.codes.lookup(words)}

    root.serve = serve
    tf.saved_model.save(root, str(folder), signatures=serve)


@exported
def two_tag_sets(folder, vocabulary):
    """TensorFlow 1. For X and WORDS: y = [[3, 8]], ids = [1, -1]."""
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        x, words = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.string, [None], "words")
        y = tf.multiply(x, v1.Variable([3.0, 4.0], name="w"), "y")
        ids = tf.identity(_file_table(v1.lookup, vocabulary).lookup(words), "ids")
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x, "words": words}, {"y": y, "ids": ids})
        shared = {
            "signature_def_map": {"serving_default": signature},
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            "main_op": v1.tables_initializer(),
        }
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], **shared)
        builder.add_meta_graph(["train", "gpu"], signature_def_map=shared["signature_def_map"])
        builder.save()


@exported
def training(folder, _):
    """`model.ckpt` and its `.meta`, with a loop, a summary and an optimiser. For X: y = [[24, 64]]."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, reference.session(graph) as session:
            x = v1.placeholder(tf.float32, [None, 2], "x")
            scaled = x * v1.Variable([3.0, 4.0], name="w", use_resource=False)
            doubled = tf.while_loop(lambda i, _: i < 3, lambda i, t: (i + 1, t * 2), [0, scaled])[1]
            v1.add_to_collection("results", tf.identity(doubled, "y"))
            loss = tf.reduce_sum(scaled, name="loss")
            v1.summary.scalar("loss_summary", loss)
            v1.train.GradientDescentOptimizer(0.1).minimize(loss)
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(folder / "model.ckpt"))
    finally:
        v1.enable_control_flow_v2()


def by_session(*arguments, **choice):
    return {key: value.tolist() for key, value in loaders.run_in_session(*arguments, **choice).items()}


def by_objects(*arguments, **choice):
    return {key: value.tolist() for key, value in loaders.run_as_object(*arguments, **choice).items()}


def by_both(folder, feeds=None, **choice):
    """The results, on which both loaders must agree."""
    feeds = {"x": X, "words": WORDS} if feeds is None else feeds
    results = by_session(folder, feeds, **choice)
    assert by_objects(folder, feeds, **choice) == results
    return results


def message_of(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())


def change_message(folder, change):
    """Apply `change` to the first MetaGraphDef, in place."""
    message = message_of(folder)
    change(message.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
