"""`freeze`, `extract` and `optimize` keep what a server relies on."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.formats.tensorflow import warmup

from support import cli, exports, reference
from support.exports import X, by_both, by_objects, by_session, contents, message_of
from support.reference import v1

every_command = pytest.mark.parametrize("command", ["freeze", "extract", "optimize"])


def export(folder, serve, *specs, **members):
    root = tf.Module()
    for name, member in members.items():
        setattr(root, name, member)
    root.serve = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(root, str(folder), root.serve)
    return folder


def export_v1(folder, build, main_op=None):
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signatures = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=main_op and main_op())
        builder.save()
    return folder


def signature_of(folder):
    return message_of(folder).meta_graphs[0].signature_def["serving_default"]


@every_command
def test_the_defaults_of_a_signature(tmp_path, command):
    source = export(tmp_path / "source", lambda x, k: {"y": x * k}, tf.TensorSpec([]), tf.TensorSpec([]))
    default = tf.make_tensor_proto(2.0)
    exports.change_message(source, lambda meta: meta.signature_def["serving_default"].defaults["k"].CopyFrom(default))
    cli.succeed(command, source, tmp_path / "out")
    assert dict(signature_of(tmp_path / "out").defaults) == {"k": default}


@every_command
def test_sparse_and_ragged_tensors_stay_whole(tmp_path, command):
    def build():
        x = v1.sparse_placeholder(tf.float32, [None, 3], "x")
        return {"x": x}, {"twice": x * 2.0, "rows": tf.RaggedTensor.from_value_rowids(x.values, x.indices[:, 0])}

    cli.succeed(command, export_v1(tmp_path / "source", build), tmp_path / "out")
    signature = signature_of(tmp_path / "out")
    kinds = {
        key: info.WhichOneof("encoding") for side in (signature.inputs, signature.outputs) for key, info in side.items()
    }
    assert kinds == {"x": "coo_sparse", "twice": "coo_sparse", "rows": "composite_tensor"}
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        x, twice = map(v1.saved_model.get_tensor_from_tensor_info, (signature.inputs["x"], signature.outputs["twice"]))
        assert session.run(twice, {x: ([[0, 1]], [4], [1, 3])}).values.tolist() == [8]


@every_command
def test_an_asset_path_follows_the_folder_and_other_assets_go_along(tmp_path, command):
    (tmp_path / "text.txt").write_text("words")
    asset = tf.saved_model.Asset(tmp_path / "text.txt")
    source = export(tmp_path / "source", lambda: {"text": tf.io.read_file(asset)}, asset=asset)
    (tmp_path / "text.txt").unlink()
    (source / "assets.extra").mkdir()
    others = {"assets/labels.txt": b"cat", "assets.extra/notes": b"mine"}
    for name, content in others.items():
        (source / name).write_bytes(content)
    cli.succeed(command, source, tmp_path / "out")
    (source / "assets/text.txt").unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert contents(moved).items() >= others.items()
    assert tf.saved_model.load(str(moved)).signatures["serving_default"]()["text"] == b"words"
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        meta = v1.saved_model.load(session, ["serve"], str(moved))
        assert session.run(meta.signature_def["serving_default"].outputs["text"].name) == b"words"


@every_command
@pytest.mark.parametrize("use_resource", [False, True])
def test_local_variables_are_initialised(tmp_path, command, use_resource):
    def build():
        x = v1.placeholder(tf.float32, [None, 2], "x")
        local = v1.Variable(3.0, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=use_resource)
        return {"x": x}, {"y": x * local + v1.Variable(1.0, use_resource=use_resource)}

    source = export_v1(tmp_path / "source", build, v1.local_variables_initializer)
    cli.succeed(command, source, tmp_path / "out")
    assert by_session(tmp_path / "out", {"x": X}) == by_session(source, {"x": X}) == {"y": [[4, 7]]}
    assert by_objects(tmp_path / "out", {"x": X}) == {"y": [[4, 7]]}


def dense_table():
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, empty_key=-2, deleted_key=-3)
    table.insert(tf.constant([1, 2], tf.int64), tf.constant([10, 20], tf.int64))
    return table


def anonymous_table():
    pairs = tf.lookup.KeyValueTensorInitializer(np.int64([1, 2]), np.int64([10, 20]))
    return tf.lookup.StaticHashTable(pairs, -1, experimental_is_anonymous=True)


@every_command
@pytest.mark.parametrize("make", [dense_table, anonymous_table])
def test_tables_are_filled(tmp_path, command, make):
    table, feeds = make(), {"x": np.int64([2, 5])}
    source = export(tmp_path / "source", lambda x: {"y": table.lookup(x)}, tf.TensorSpec([None], tf.int64), table=table)
    cli.succeed(command, source, tmp_path / "out")
    assert by_both(tmp_path / "out", feeds) == {"y": [20, -1]}
    for path in (source, tmp_path / "out"):
        assert gd.Session(gd.load(path)).run_signature(feeds)["y"].tolist() == [20, -1]


def test_check_finds_a_table_that_nothing_fills(tmp_path):
    source = exports.two_tag_sets(tmp_path / "source")
    assert gd.check(gd.load(source, tags=["serve"])) == []
    exports.change_message(source, lambda meta: meta.collection_def.pop("saved_model_main_op"))
    assert [problem.code for problem in gd.check(gd.load(source, tags=["serve"]))] == ["table"]


def test_merging_two_models_with_assets(tmp_path):
    first, second = exports.module(tmp_path / "first"), exports.module(tmp_path / "second")
    (second / "assets/vocab.txt").write_text("b\na\n")
    cli.succeed("merge", first, second, tmp_path / "out", "--connect", "y=x", "--prefix-a", "a", "--prefix-b", "b")
    assert sorted(contents(tmp_path / "out/assets").values()) == [b"a\nb\nc\n", b"b\na\n"]
    feeds = {key: X if key.endswith("x") else exports.WORDS for key in signature_of(tmp_path / "out").inputs}
    results = by_both(tmp_path / "out", feeds)
    assert [value for key, value in results.items() if key.endswith("ids")] == [[0, -1]]


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def prediction_log(signature, key):
    entry = field(1, key) + field(2, tf.make_tensor_proto(X).SerializeToString())
    return field(6, field(1, field(1, field(1, b"model") + field(3, signature)) + field(2, entry)))


@pytest.fixture
def warmed_up(tmp_path):
    source = export(tmp_path / "source", lambda x: {"y": -x}, tf.TensorSpec([None, 2]))
    (source / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(source / warmup.PLACE)) as writer:
        writer.write(prediction_log(b"serving_default", b"x"))
    return source


def test_warm_up_requests_follow_a_rename(warmed_up, tmp_path):
    cli.succeed("edit", warmed_up, tmp_path / "out", "--rename-signature", "serving_default=p", "--rename-key", "x=z")
    (record,) = tf.data.TFRecordDataset(str(tmp_path / "out" / warmup.PLACE)).as_numpy_iterator()
    log = warmup._log_class()
    assert log.FromString(record) == log.FromString(prediction_log(b"p", b"z"))


def test_warm_up_requests_that_no_longer_fit_are_put_aside(warmed_up, tmp_path):
    result = cli.succeed("freeze", warmed_up, tmp_path / "out", "--bind", "x=[[1,2]]")
    assert "Warm-up requests are left out" in result.stderr
    assert list(contents(tmp_path / "out/assets.extra").items()) == [
        ("tf_serving_warmup_requests.old", (warmed_up / warmup.PLACE).read_bytes())
    ]


class Callable(tf.Module):
    def __init__(self):
        self.w = tf.Variable([3.0, 4.0])

    @tf.function(autograph=False)
    def __call__(self, x):
        return x * self.w


def test_a_model_with_no_signature_is_taken_at_its_call(tmp_path):
    root = Callable()
    root(X)
    tf.saved_model.save(root, str(tmp_path / "source"), signatures={})
    cli.succeed("optimize", tmp_path / "source", tmp_path / "out")
    assert by_both(tmp_path / "out", {"x": X}) == {"output_0": [[3, 8]]}
    root(X[0])
    tf.saved_model.save(root, str(tmp_path / "source"), signatures={})
    assert "traced for 2 kinds" in cli.refusal("optimize", tmp_path / "source", tmp_path / "other")
