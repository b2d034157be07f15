"""Models are only built and read here. TensorFlow never runs a planted op."""

import json
import subprocess
import sys

import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.proto import SavedModel
from graphdef.proto.messages import KerasMetadata
from graphdef.reports.audit.sources import Source
from tests.support import cli, keras_models, tf1

v1, raw = tf.compat.v1, tf.raw_ops


def traced(build, *specs):
    """A call of `build`, which stays a function."""
    return lambda *arguments: tf.function(build, autograph=False).get_concrete_function(*specs)(*arguments)


def model_of(build):
    with tf1.building(functional=True) as graph:
        build()
    return gd.Model(gd.Graph.from_proto(graph.as_graph_def()))


def exported(folder, serve=None, init=None, saver=None):
    """A TensorFlow 1 SavedModel, put together with no Session."""
    with tf1.building(functional=True):
        v1.get_variable("v", (), use_resource=True)
        v1.train.Saver()
        saver_def = v1.train.Saver(sharded=True).as_saver_def()
        if saver:
            saver(saver_def, v1.get_default_graph().get_tensor_by_name(saver_def.filename_tensor_name))
        with tf.control_dependencies([serve()] if serve else []):
            y = tf.constant(1.0, name="y")
        if init:
            v1.add_to_collection("saved_model_main_op", init())
        meta = v1.train.export_meta_graph(saver_def=saver_def)
    meta.meta_info_def.tags.append("serve")
    meta.signature_def["serving_default"].outputs["y"].name = y.name
    saved = SavedModel()
    saved.meta_graphs.add().ParseFromString(meta.SerializeToString())
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


def rewrite(folder, edit):
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    edit(saved)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def save(prefix):
    return raw.SaveV2(prefix=prefix, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0], name="planted")


def write():
    return raw.WriteFile(filename="out.txt", contents="", name="planted")


PLANTED = [
    ("PyFuncStateless", "runs Python", lambda: raw.PyFuncStateless(input=[1], token="t", Tout=[tf.int32])),
    ("ReadFile", "reads files", lambda: raw.ReadFile(filename="in.txt")),
    ("ImmutableConst", "reads files", lambda: raw.ImmutableConst(dtype=tf.int8, shape=[1], memory_region_name="a")),
    ("WriteFile", "writes files", write),
    ("SaveV2", "writes files", lambda: save("model")),
    ("PrintV2", "writes files", lambda: raw.PrintV2(input="", output_stream="file://out.txt")),
    ("CacheDataset", "writes files", lambda: cached("cache")),
    ("ReadFile", "uses the network", lambda: raw.ReadFile(filename="made-up://bucket/a")),
    ("DebugIdentityV2", "uses the network", lambda: raw.DebugIdentityV2(input=1, debug_urls=["grpc://a.invalid"])),
    ("Abort", "changes the process", lambda: raw.Abort()),
    ("DatasetFromGraph", "holds an opaque program", lambda: raw.DatasetFromGraph(graph_def="")),
]


def cached(filename):
    types = {"output_types": [tf.int64], "output_shapes": [[]]}
    return raw.CacheDataset(
        input_dataset=raw.RangeDataset(start=0, stop=1, step=1, **types), filename=filename, **types
    )


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(("op", "effect", "plant"), PLANTED)
def test_a_planted_op_is_found(op, effect, plant, in_function):
    (finding,) = gd.audit(model_of(traced(lambda: [plant(), 0][1]) if in_function else plant))
    assert (finding.op, finding.effect, bool(finding.function)) == (op, effect, in_function)


def test_ops_that_stay_inside_are_not_listed():
    model = model_of(lambda: [tf.print(1), cached(""), raw.DebugIdentityV2(input=1)])
    assert gd.audit(model, show_all=True) == []


@pytest.mark.parametrize("name", ["tf_keras-lookup_file", "keras3_export-lookup_file"])
def test_the_saver_and_the_assets_of_keras_exports_are_ordinary(name, tmp_path_factory):
    path = keras_models.exported(name, tmp_path_factory).path
    keras_reads_the_path = ["StringLookup"] * name.startswith("tf_keras")
    assert [finding.op for finding in gd.audit(gd.load(path))] == keras_reads_the_path
    rows = json.loads(cli.invoke("audit", path, "--all", "--json").stdout)["findings"]
    listed = {(row["op"], row["sources"][0]["kind"]) for row in rows}
    assert listed >= {("SaveV2", "saver"), ("RestoreV2", "saver"), ("InitializeTableFromTextFileV2", "asset")}


def test_savers_of_tensorflow_1_are_ordinary(tmp_path):
    findings = gd.audit(gd.load(exported(tmp_path)), show_all=True)
    assert {(f.level, f.sources[0].kind) for f in findings} == {("ordinary", "saver"), ("ordinary", "spare saver")}


@pytest.mark.parametrize(
    ("path", "field", "count"),
    [
        (lambda name: name + "_temp/part", "save_tensor_name", 0),
        (lambda name: name, "restore_op_name", 1),
        (lambda name: "fixed", "save_tensor_name", 1),
        (lambda name: name + "/../x", "save_tensor_name", 1),
        (lambda name: name + "/." + "./x", "save_tensor_name", 1),
        (lambda name: "x/" + name, "save_tensor_name", 1),
        (lambda name: tf.strings.substr(name, 0, 1), "save_tensor_name", 1),
        (lambda name: tf.where(True, "fixed", name), "save_tensor_name", 1),
    ],
)
def test_a_saver_may_only_write_to_its_file_name_and_not_on_loading(tmp_path, path, field, count):
    exported(tmp_path, saver=lambda saver_def, name: setattr(saver_def, field, save(path(name)).name))
    assert sum(finding.node == "planted" for finding in gd.audit(gd.load(tmp_path))) == count


def test_a_signature_must_not_reach_the_saver(tmp_path):
    exported(tmp_path, serve=lambda: v1.get_default_graph().get_operation_by_name("save/SaveV2"))
    (finding,) = gd.audit(gd.load(tmp_path))
    assert (finding.level, finding.node, finding.reached_by) == (
        "danger",
        "save/SaveV2",
        ("signature serving_default",),
    )


def test_levels_follow_who_reaches_an_op(tmp_path):
    (finding,) = gd.audit(gd.load(exported(tmp_path, init=write)))
    assert (finding.level, finding.reached_by) == ("danger", ("init op",))
    cli.refusal("audit", tmp_path, "--fail-on", "danger")
    exported(tmp_path, saver=lambda *_: write())
    assert "1 finding of level review" in cli.refusal("audit", tmp_path)
    assert "reached by: nobody" in cli.succeed("audit", tmp_path, "--fail-on", "danger").stdout


@pytest.mark.parametrize(
    ("role", "filename", "count"), [("init", "words.txt", 0), ("init", "../words.txt", 1), ("serve", "words.txt", 1)]
)
def test_an_asset_is_inside_the_model_and_fed_by_the_loader(tmp_path, role, filename, count):
    exported(tmp_path, **{role: lambda: raw.ReadFile(filename=tf.constant("elsewhere", name="asset"))})
    rewrite(tmp_path, lambda s: s.meta_graphs[0].asset_file_def.add(tensor_info={"name": "asset:0"}, filename=filename))
    assert len(gd.audit(gd.load(tmp_path))) == count


def test_a_path_is_followed_through_calls_branches_and_loops():
    def build():
        text = tf.TensorSpec((), tf.string)
        chosen = tf.cond(tf1.placeholder("c", dtype=tf.bool), lambda: "a", lambda: tf.constant("b"))
        (looped,) = tf.while_loop(lambda p: tf.equal(p, ""), lambda p: [tf.constant("c")], [chosen])
        traced(lambda p: traced(lambda q: raw.ReadFile(filename=q), text)(p), text)(looped)

    (finding,) = gd.audit(model_of(build))
    assert finding.sources == tuple(Source("constant", text) for text in "abc")


def test_functions_of_the_object_graph(tmp_path):
    module = tf.Module()
    module.path = tf.Variable("in.txt", name="path")
    module.given = tf.function(lambda p: tf.io.read_file(p), [tf.TensorSpec((), tf.string)], autograph=False)
    module.stored = tf.function(lambda: tf.io.read_file(module.path), [], autograph=False)
    tf.saved_model.save(module, str(tmp_path), signatures={})
    findings = gd.audit(gd.load(tmp_path))
    assert {finding.sources for finding in findings} == {(Source("caller", "p"),), (Source("variable", "path"),)}
    assert all(finding.reached_by == (f"function {finding.function}",) for finding in findings)


def test_an_uncalled_saver_function_is_ordinary_unless_grappler_may_swap_it_in(tmp_path):
    def add_functions(saved):
        spec = tf.TensorSpec((), tf.string)
        leftover = tf.function(lambda p: [save(p), p][1], autograph=False).get_concrete_function(spec)
        saved.meta_graphs[0].graph_def.library.function.add().ParseFromString(leftover.function_def.SerializeToString())

    def share_interface(saved):
        for function in saved.meta_graphs[0].graph_def.library.function:
            function.attr["api_implements"].s = b"same"

    rewrite(exported(tmp_path, serve=traced(lambda: tf.constant(1))), add_functions)
    assert gd.audit(gd.load(tmp_path)) == []
    rewrite(tmp_path, share_interface)
    assert [finding.level for finding in gd.audit(gd.load(tmp_path))] == ["danger"]


def test_every_tag_set_and_unknown_ops_and_names_stay_text(tmp_path):
    def add_tag_set(saved):
        meta = saved.meta_graphs.add(meta_info_def={"tags": ["train"], "stripped_op_list": {"op": [{"name": "Mine"}]}})
        meta.graph_def.node.add(name="a\x1b[2J\n", op="Mine")

    rewrite(exported(tmp_path), add_tag_set)
    assert r"review: Mine 'a\x1b[2J\n', tags 'train' holds an opaque program" in cli.invoke("audit", tmp_path).stdout


def test_lambda_layers(tmp_path):
    import tf_keras as keras

    x = keras.Input((1,))
    keras.Model(x, keras.layers.Lambda(lambda t: t * 2, name="double")(tf.abs(x))).save(tmp_path)
    assert [(f.op, f.node, f.effect) for f in gd.audit(gd.load(tmp_path))] == [("Lambda", "double", "runs Python")]
    metadata = tmp_path / "keras_metadata.pb"
    layer = {"class_name": "TFOpLambda", "config": {"name": "w", "function": "io.write_file"}}
    metadata.write_bytes(KerasMetadata(nodes=[{"metadata": json.dumps(layer)}]).SerializeToString())
    assert [finding.node for finding in gd.audit(gd.load(tmp_path))] == ["w"]
    for damaged in (b"\xff", KerasMetadata(nodes=[{"metadata": "{"}]).SerializeToString()):
        metadata.write_bytes(damaged)
        assert "could not be audited" in cli.refusal("audit", tmp_path)


def test_an_undecodable_function_fails(tmp_path):
    function = {"signature": {"name": "f"}, "node_def": [{"name": "a", "op": "NoOp"}] * 2}
    rewrite(exported(tmp_path), lambda saved: saved.meta_graphs[0].graph_def.library.function.add(**function))
    assert "function 'f'" in cli.refusal("audit", tmp_path, "--fail-on", "danger")


@pytest.mark.parametrize("content", [b"\xff\xff", b"", None])
def test_an_unreadable_file_fails_and_the_others_are_audited(tmp_path, content):
    bad = tmp_path / "bad.pb"
    if content is not None:
        bad.write_bytes(content)
    result = cli.invoke("audit", bad, exported(tmp_path, serve=write), "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and [error["model"] for error in report["errors"]] == [str(bad)]
    assert [(f["model"], f["op"], f["node"]) for f in report["findings"]] == [(str(tmp_path), "WriteFile", "planted")]


def test_numpy_is_not_imported_and_dull_functions_are_not_decoded(tmp_path_factory):
    path = keras_models.exported("tf_keras-lookup_file", tmp_path_factory).path
    code = "import sys, graphdef as gd; gd.audit(gd.load(sys.argv[1])); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "False\n"
    model = gd.load(path)
    holders = {finding.function for finding in gd.audit(model, show_all=True)} - {None}
    assert {function.name for function in model.graph.library if function._body} == holders


@pytest.mark.parametrize(
    ("kind", "config", "is_reported"),
    [
        ("TensorFlowOpLayer", {"node_def": {"op": "WriteFile"}}, True),
        ("TensorFlowOpLayer", {"node_def": {"op": "AddV2"}}, False),
        ("TFOpLambda", {"function": "raw_ops.ReadFile"}, True),
        ("TFOpLambda", {"function": "something.new"}, True),
        ("TFOpLambda", {"function": "math.reduce_sum"}, False),
        ("ClassMethod", {"cls_symbol": "data.Dataset", "method_name": "list_files"}, True),
        ("ClassMethod", {"cls_symbol": "RaggedTensor", "method_name": "from_row_splits"}, False),
        ("TextVectorization", {"vocabulary": "/some/file"}, True),
        ("TextVectorization", {"vocabulary": ["a", "b"]}, False),
        ("NeverHeardOf", {}, True),
        ("Dense", {}, False),
    ],
)
def test_a_keras_layer_is_reported_unless_it_is_known_to_be_harmless(tmp_path, kind, config, is_reported):
    network = {"class_name": "Functional", "config": {"layers": [{"class_name": kind, "config": config}]}}
    metadata = KerasMetadata(nodes=[{"metadata": json.dumps(network)}])
    (exported(tmp_path) / "keras_metadata.pb").write_bytes(metadata.SerializeToString())
    assert [finding.op for finding in gd.audit(gd.load(tmp_path))] == [kind] * is_reported


@pytest.mark.parametrize("name", ["", "saved_model.pb"])
def test_bytes_that_are_a_graph_def_too(tmp_path, name):
    harmless = gd.proto.GraphDef(node=[{"name": f"n{number}", "op": "NoOp"} for number in range(6)])
    both = harmless.SerializeToString() + (exported(tmp_path, init=write) / "saved_model.pb").read_bytes()
    (tmp_path / "saved_model.pb").write_bytes(both)
    assert "WriteFile" in [finding.op for finding in gd.audit(gd.load(tmp_path / name))]


def test_assets_that_are_links_or_databases(tmp_path):
    (tmp_path / "data").write_text("a")
    root = tf.Module()
    root.data = tf.saved_model.Asset(tmp_path / "data")
    query = lambda: tf.data.experimental.SqlDataset("sqlite", root.data, "", (tf.int64,)).get_single_element()  # noqa: E731
    for name, serve in (("sql", query), ("link", lambda: tf.io.read_file(root.data))):
        root.serve = tf.function(serve, input_signature=[], autograph=False)
        tf.saved_model.save(root, str(tmp_path / name), root.serve)
    assert [finding.effect for finding in gd.audit(gd.load(tmp_path / "sql"))] == ["writes files"]
    assert gd.audit(gd.load(tmp_path / "link")) == []
    (asset := tmp_path / "link/assets/data").unlink()
    asset.symlink_to(tmp_path / "data")
    assert "ReadFile" in [finding.op for finding in gd.audit(gd.load(tmp_path / "link"))]
