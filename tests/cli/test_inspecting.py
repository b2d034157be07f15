"""`info` and `check`, and what reading makes of old and odd files."""

import json
import subprocess
import sys

import pytest
from google.protobuf import text_format

import graphdef as gd

from support import cli, exports, reference
from support.graphs import FLOAT, graph_def, node, placeholder, typed


def written(tmp_path, *parts):
    (tmp_path / "model.pbtxt").write_text("".join(parts))
    return tmp_path / "model.pbtxt"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("kind", ["graphdef", "metagraph", "saved_model"])
def test_the_format_is_told_by_content(tmp_path, kind, as_text):
    saved = gd.proto.SavedModel()
    meta = saved.meta_graphs.add(graph_def=graph_def(placeholder("x")))
    message = {"graphdef": meta.graph_def, "metagraph": meta, "saved_model": saved}[kind]
    for name in ("model.pb", "model.bytes", "model.pbtxt", "model.meta", "saved_model.pb"):
        data = text_format.MessageToString(message).encode() if as_text else message.SerializeToString()
        (tmp_path / name).write_bytes(data)
        report = cli.report("info", tmp_path / name)
        assert (report["format"], report["nodes"]) == (kind, 1)


@pytest.mark.parametrize("values", ["", "float_val: 7", "float_val: [1, 2]"])
def test_a_constant_that_stores_too_few_values(tmp_path, values):
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: 2 }} dim {{ size: 3 }} }} {values} }}"
    model = gd.load(written(tmp_path, node("c", "Const", dtype=FLOAT, value=value)))
    assert model.weights["c"].tolist() == reference.run(model.graph, "c:0").tolist()


def test_absent_and_unknown_attributes(tmp_path):
    path = written(tmp_path, placeholder("x"), typed("y", "MatMul", "x", "x", novel="i: 1"))
    (problem,) = cli.report("check", path)["problems"]
    assert (problem["severity"], problem["node"]) == ("warning", "y") and "novel" in problem["message"]
    assert "novel" in cli.refusal("check", path, "--strict")
    cli.succeed("edit", path, tmp_path / "out.pb", "--rename", "y=z", "--strip-default-attrs")
    attrs = gd.load(tmp_path / "out.pb").graph["z"].attrs
    assert (attrs["novel"], attrs["transpose_a"]) == (1, False)


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, [])])
def test_an_empty_shape_from_an_old_producer_is_unknown(tmp_path, producer, shape):
    nodes = placeholder("x", shape="shape {}"), typed("y", "Neg", "x"), f"versions {{ producer: {producer} }}"
    path = written(tmp_path, *nodes)
    cli.succeed("freeze", path, tmp_path / "frozen.pb")
    cli.succeed("convert", path, tmp_path / "saved")
    for model in (path, tmp_path / "frozen.pb", tmp_path / "saved"):
        assert cli.report("info", model)["inputs"] == [{"name": "x:0", "dtype": "float32", "shape": shape}]
    feed = exports.X if shape is None else exports.X[0, 0]
    assert exports.by_both(tmp_path / "saved", {"x:0": feed}) == {"y:0": (-feed).tolist()}


def test_a_broken_graph_is_described_checked_and_copied(tmp_path):
    parts = [
        placeholder("x", shape="i: 3"),
        typed("order", "Neg", "^x", "x"),
        typed("dangling", "Neg", "gone"),
        typed("ring", "Identity", "ring"),
        typed("port", "Neg", "x:4"),
        node("custom", "Mine", "x"),
        node("call", "PartitionedCall", "x"),
        node("constant", "Const", value="i: 1"),
        node("variable", "VariableV2"),
        node("exit", "Exit"),
    ]
    path = written(tmp_path, *parts)
    assert "unknown ops: Mine" in cli.succeed("info", path).stdout
    result = cli.invoke("check", path, "--json")
    assert result.exit_code == 1
    nodes = {problem["node"] for problem in json.loads(result.stdout)["problems"]}
    assert nodes == {each.name for each in graph_def(*parts).node}
    cli.succeed("convert", path, tmp_path / "out.pb")
    assert gd.proto.GraphDef.FromString((tmp_path / "out.pb").read_bytes()) == graph_def(*parts)


def test_control_characters_stay_text(tmp_path):
    odd = r"a\033[2J\n\r\302\233b"
    path = written(tmp_path, placeholder(odd, device=odd), node("y", odd, odd), typed("z", "Neg", f"{odd}x"))
    for arguments in (["info"], ["check"], ["extract", tmp_path / "out.pb", "--outputs", "y"]):
        output = cli.invoke(arguments[0], path, *arguments[1:]).output
        assert r"a\x1b[2J\n" in output and output.replace("\n", "").isprintable()


def test_likely_inputs_and_outputs_of_a_training_graph(tmp_path):
    report = cli.report("info", exports.training(tmp_path / "run") / "model.ckpt.meta")
    assert [[tensor["name"] for tensor in report[side]] for side in ("inputs", "outputs")] == [["x:0"], ["y:0"]]
    assert (report["parameters"], report["parameter_bytes"]) == (2, 8)


def test_info_needs_neither_numpy_nor_weights(tmp_path):
    folder = exports.module(tmp_path / "model")
    (folder / "variables/variables.data-00000-of-00001").unlink()
    assert cli.report("info", folder)["parameters"] == 6
    command = [sys.executable, "-X", "importtime", "-m", "graphdef", "info", exports.module(tmp_path / "whole")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "signature serving_default" in result.stdout
    assert not {"numpy", "tensorflow"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
