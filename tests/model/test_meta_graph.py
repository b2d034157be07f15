"""MetaGraphDefs, their checkpoints and references, and the ways from one format to another."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphdef as gd

from support import cli, exports, reference
from support.exports import WORDS, X, by_both
from support.graphs import node, placeholder, typed
from support.reference import v1


@pytest.fixture
def meta(tmp_path):
    return exports.training(tmp_path / "run") / "model.ckpt.meta"


def restored(meta, fetch):
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        v1.train.import_meta_graph(str(meta)).restore(session, str(meta.with_suffix("")))
        return session.run(fetch(graph), {graph.get_operations()[0].outputs[0]: X}).tolist()


def written(tmp_path, nodes, rest):
    path = tmp_path / "typed.meta"
    path.write_text(f"graph_def {{ {nodes} versions {{ producer: 27 }} }} {rest}")
    return path


def signature(inputs, outputs):
    sides = f"inputs {{ key: 'x' value {{ {inputs} }} }} outputs {{ key: 'y' value {{ {outputs} }} }}"
    return f"signature_def {{ key: 'serving_default' value {{ {sides} }} }}"


def test_binary_and_text_lose_nothing(meta, tmp_path):
    cli.succeed("convert", meta, tmp_path / "copy.meta")
    assert (tmp_path / "copy.meta").read_bytes() == meta.read_bytes()
    assert restored(tmp_path / "copy.meta", lambda graph: "y:0") == [[24, 64]]
    cli.succeed("convert", meta, tmp_path / "text.meta.pbtxt")
    text = (tmp_path / "text.meta.pbtxt").read_text()
    assert text_format.Parse(text, v1.MetaGraphDef()) == v1.MetaGraphDef.FromString(meta.read_bytes())
    assert gd.load(tmp_path / "text.meta.pbtxt").weights["w"].tolist() == [3, 4]


@pytest.mark.parametrize(
    "entry", ["", "checkpoint", "model.ckpt", "model.ckpt.index", "model.ckpt.data-00000-of-00001"]
)
def test_a_checkpoint_by_prefix_file_or_folder(meta, tmp_path, entry):
    report = cli.report("info", meta.parent / entry)
    assert report["format"] == ("checkpoint" if entry else "metagraph")
    assert report["weights"] == {"w": {"dtype": "float32", "shape": [2]}}
    cli.succeed("convert", meta.parent / entry, tmp_path / "w.npz")
    assert np.load(tmp_path / "w.npz")["w"].tolist() == [3, 4]
    assert ("holds no graph" if entry else "freeze") in cli.refusal("convert", meta.parent / entry, tmp_path / "out.pb")


def test_bad_assignments(meta):
    weights = gd.load(meta).weights
    with pytest.raises(gd.InvalidArgumentError, match="shape"):
        weights["w"] = [1, 2, 3]
    with pytest.raises(gd.NotFoundError, match="Did you mean 'w'"):
        weights["ww"] = [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        weights["w"][0] = 1


def test_references_follow_the_renaming_of_every_node(meta, tmp_path):
    model = gd.load(meta)
    for each in list(model.graph.op_nodes()):
        model.graph.rename(each, f"new/{each.name}")
    model.save(tmp_path / "out.meta")
    assert cli.report("check", tmp_path / "out.meta")["problems"] == []
    assert restored(tmp_path / "out.meta", lambda graph: graph.get_collection("results")[0]) == [[24, 64]]


def test_references_follow_removals(meta, tmp_path):
    model = gd.load(meta)
    for name in ("y", "loss_summary", "GradientDescent"):
        model.graph.remove_node(model.graph[name])
    model.save(tmp_path / "out.meta")
    assert model.meta.collection("results") == []
    assert restored(tmp_path / "out.meta", lambda graph: "loss:0") == 11


@pytest.mark.filterwarnings("ignore:Removing")
@pytest.mark.parametrize("export", [exports.module, exports.two_tag_sets])
def test_removing_the_init_op_leaves_a_model_that_loads(tmp_path, export):
    model = gd.load(export(tmp_path / "source"))
    model.graph.remove_node(model.meta.init_ops[0])
    model.signatures["s"] = gd.Signature({}, {"c": model.graph.add_op("Const", [], attrs={"value": 7}).output()})
    model.save(tmp_path / "out")
    assert exports.by_session(tmp_path / "out", {}, "s") == {"c": 7}


def test_an_old_signature_with_no_shape_and_no_index(tmp_path):
    nodes = placeholder("x", shape="shape { dim { size: -1 } dim { size: 2 } }") + typed("y", "Relu", "x")
    path = written(tmp_path, nodes, signature("name: 'x' dtype: DT_FLOAT", "name: 'y' dtype: DT_FLOAT"))
    assert cli.report("info", path)["signatures"]["serving_default"]["inputs"]["x"]["shape"] == [None, 2]
    model = gd.load(path)
    y = model.graph.tensor("y:0")
    assert gd.Session(model).run(y, {"x:0": X}).tolist() == [[1, 2]]
    y.replace_uses(model.graph.add_op("Abs", [y], name="z").output())
    assert model.signatures["serving_default"].outputs["y"].name == "z:0"


def test_renaming_the_key_of_a_sparse_tensor(tmp_path):
    sparse = "coo_sparse { values_tensor_name: 'v:0' indices_tensor_name: 'i:0' dense_shape_tensor_name: 's:0' }"
    path = written(tmp_path, "".join(map(placeholder, "vis")), signature(sparse, "name: 'v:0'"))
    cli.succeed("edit", path, tmp_path / "out.meta", "--rename-key", "x=z", "--rename", "i=j")
    inputs = gd.load(tmp_path / "out.meta").signatures["serving_default"].names()["inputs"]
    assert inputs == {"z.values": "v:0", "z.indices": "j:0", "z.dense_shape": "s:0"}


def test_check_finds_a_signature_that_is_untrue(tmp_path):
    path = written(tmp_path, placeholder("x"), signature("name: 'x:0' dtype: DT_INT32", "name: 'gone:0'"))
    assert {problem["code"] for problem in cli.report("check", path)["problems"]} == {"reference", "signature"}


def test_the_op_list_gives_the_signatures_of_custom_ops(tmp_path):
    op = "name: 'Mine' input_arg { name: 'a' type: DT_FLOAT } output_arg { name: 'b' type: DT_INT64 }"
    op_list = f"meta_info_def {{ stripped_op_list {{ op {{ {op} }} }} }}"
    path = written(tmp_path, placeholder("x") + node("y", "Mine", "x"), op_list)
    assert gd.load(path).graph.tensor("y:0").dtype.name == "int64"
    assert cli.report("info", path)["unknown_ops"] == ["Mine"]
    assert "'Mine'" in cli.refusal("check", path)
    assert cli.report("check", path, "--allow-custom-ops")["problems"] == []


def test_a_meta_file_becomes_a_saved_model(meta, tmp_path):
    cli.succeed("convert", meta, tmp_path / "out", "--inputs", "x=x:0", "--outputs", "y=y:0")
    assert by_both(tmp_path / "out", {"x": X}) == {"y": [[24, 64]]}


@pytest.mark.parametrize("export", [exports.training, exports.two_tag_sets])
def test_a_graph_with_no_saver_and_a_checkpoint_become_a_saved_model(tmp_path, export):
    source = export(tmp_path / "source")
    is_meta = export is exports.training
    graph = gd.extract(gd.load(source / "model.ckpt.meta" if is_meta else source), outputs=["y:0"]).graph.copy()
    for saver in graph.descendants(graph.select(op=["RestoreV2", "SaveV2"])):
        graph.remove_node(saver)
    gd.Model(graph).save(tmp_path / "bare.pb")
    model = gd.load(tmp_path / "bare.pb", checkpoint=source)
    model.signatures["serving_default"] = gd.Signature({"x": "x:0"}, {"y": "y:0"})
    model.save(tmp_path / "out")
    assert by_both(tmp_path / "out", {"x": X}) == {"y": [[24, 64]] if is_meta else [[3, 8]]}


def test_a_saved_model_needs_the_values_of_its_variables(meta, tmp_path):
    assert "--checkpoint" in cli.refusal("convert", meta.rename(tmp_path / "alone.meta"), tmp_path / "out")


@pytest.mark.parametrize(("command", "name"), [("freeze", "between.pb"), ("convert", "between.meta")])
def test_tables_and_assets_survive_a_single_file(tmp_path, command, name):
    source = exports.two_tag_sets(tmp_path / "source")
    cli.succeed(command, source, tmp_path / name)
    choice = ["--inputs", "x,words", "--outputs", "y,ids"] if command == "freeze" else []
    cli.succeed("convert", tmp_path / name, tmp_path / "out", *choice)
    (tmp_path / "between.assets/vocab.txt").unlink()
    assert by_both(tmp_path / "out", {"x": X, "words": WORDS}) == {"y": [[3, 8]], "ids": [1, -1]}
