"""A write replaces the model's own files, whole or not at all, and nothing else."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import graphdef as gd
from graphdef import files

from support import cli, exports
from support.exports import by_both, contents
from support.graphs import scaling_model

# Dies just before one of the moves that put a draft in place.
KILLED = """
import os, sys
from graphdef.cli import main
from graphdef.files import replacing
remaining, move = int(sys.argv.pop(1)), replacing._move
def counting(*paths):
    global remaining
    if (remaining := remaining - 1) == 0:
        os.kill(os.getpid(), 9)
    move(*paths)
replacing._move = counting
main()
"""


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def factors(path):
    """The one in the graph and the one in the checkpoint."""
    model = gd.load(path)
    return model.graph["offset"].attrs["value"].item(), model.weights["w"].item()


@pytest.mark.parametrize("name", ["m.meta", "m/"])
def test_a_kill_between_two_moves_leaves_no_mixture_and_the_next_write_cleans_up(tmp_path, name):
    scaling_model(2).save(tmp_path / "new")
    (folder := tmp_path / "out").mkdir()
    dest, kills = f"{folder}/{name}", 0
    while True:
        scaling_model(1).save(dest)
        assert not [entry for entry in os.listdir(folder) if entry.startswith(".")]
        if name == "m/":
            (folder / "m/notes.txt").write_text("mine")
        command = [sys.executable, "-c", KILLED, str(kills + 1), "convert", tmp_path / "new", dest, "--force"]
        if subprocess.run(command, capture_output=True).returncode != -signal.SIGKILL:
            break
        kills += 1
        try:
            assert factors(dest) == (1, 1)
        except gd.NotFoundError as error:
            assert "unfinished" in str(error)
            assert "exists" in cli.refusal("convert", tmp_path / "new", dest)
            assert factors(dest) == (1, 1)
    assert kills == 6 and factors(dest) == (2, 2)


def test_other_files_in_the_folder_stay(tmp_path):
    dest = exports.module(tmp_path / "dest")
    mine = {".git/HEAD": b"ref", "train.py": b"pass", "variables/notes.txt": b"n", "assets/mine.txt": b"m"}
    for name, content in mine.items():
        (dest / name).parent.mkdir(exist_ok=True)
        (dest / name).write_bytes(content)
    scaling_model(2).save(dest / "source")
    source = {f"source/{name}": content for name, content in contents(dest / "source").items()}
    gd.load(dest / "source").save(dest)
    assert contents(dest) == mine | source | contents(dest / "source")


def test_the_files_of_the_old_model_go(tmp_path):
    dest = exports.module(tmp_path / "dest")
    gd.freeze(scaling_model(1)).save(dest)
    assert list(contents(dest)) == ["saved_model.pb"]


def test_an_empty_name_is_not_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(exports.module(tmp_path / "here"))
    before = contents(tmp_path)
    assert "empty" in cli.refusal("convert", ".", "", "--force")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["m.pb", "m.meta", "m.npz", "m.onnx", "m/"])
def test_a_replaced_file_keeps_its_mode(tmp_path, name):
    scaling_model(1).save(dest := f"{tmp_path}/{name}")
    for path in tmp_path.rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o640)
    before = {path: mode_of(path) for path in tmp_path.rglob("*")}
    scaling_model(2).save(dest)
    assert {path: mode_of(path) for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("name", ["m.pb", "m.meta", "m.npz", "m.onnx", "m"])
def test_a_destination_that_appears_meanwhile_is_not_replaced(tmp_path, monkeypatch, name):
    def flush_and_be_overtaken(path):
        monkeypatch.undo()
        scaling_model(3).save(tmp_path / name)
        theirs.update({name: data for name, data in contents(tmp_path).items() if not name.startswith(".")})

    theirs = {}
    monkeypatch.setattr(files.drafts, "flush", flush_and_be_overtaken)
    with pytest.raises(gd.InvalidArgumentError, match="exists"):
        scaling_model(1).save(tmp_path / name, overwrite=False)
    assert theirs and contents(tmp_path) == theirs


def test_assets_that_another_model_uses_stay(tmp_path):
    source = exports.module(tmp_path / "source")
    cli.succeed("freeze", source, tmp_path / "m.pb")
    (tmp_path / "m.assets/mine.txt").write_text("mine")
    cli.succeed("freeze", source, tmp_path / "m.pbtxt")
    (source / "assets/vocab.txt").write_text("z\n")
    assert "m.pb uses it" in cli.refusal("freeze", source, tmp_path / "m.pbtxt", "--force")
    assert contents(tmp_path / "m.assets") == {"mine.txt": b"mine", "vocab.txt": b"a\nb\nc\n"}
    (tmp_path / "m.pb").unlink()
    cli.succeed("freeze", source, tmp_path / "m.pbtxt", "--force")
    assert contents(tmp_path / "m.assets") == {"mine.txt": b"mine", "vocab.txt": b"z\n"}


def test_a_checkpoint_that_another_graph_uses_stays(tmp_path):
    scaling_model(1).save(tmp_path / "m.meta")
    scaling_model(1).save(tmp_path / "m.meta.pbtxt")
    with pytest.raises(gd.InvalidArgumentError, match="another checkpoint"):
        scaling_model(2).save(tmp_path / "m.meta.pbtxt")
    assert factors(tmp_path / "m.meta") == (1, 1)


@pytest.mark.parametrize("name", ["m.mlmodel", "m.pb.bak", "m.v2"])
def test_an_unknown_extension_needs_a_slash_to_be_a_saved_model(tmp_path, name):
    with pytest.raises(gd.InvalidArgumentError, match="Cannot tell a format"):
        scaling_model(1).save(tmp_path / name)
    assert os.listdir(tmp_path) == []
    scaling_model(1).save(f"{tmp_path}/{name}/")
    assert gd.load(tmp_path / name).format == "saved_model"


def test_new_weights_reach_a_graph_def(tmp_path):
    scaling_model(1).save(tmp_path / "m")
    cli.succeed("edit", tmp_path / "m", tmp_path / "m.pb", "--set-weights", "w=[5]")
    assert gd.Session(gd.load(tmp_path / "m.pb")).run("y", {"x": 2}).tolist() == [11]


@pytest.mark.parametrize("name", ["out.npz", "out"])
def test_weights_that_are_missing_are_not_left_out(tmp_path, name):
    scaling_model(1).save(tmp_path / "m.meta")
    (tmp_path / "m.meta").rename(tmp_path / "alone.meta")
    assert "checkpoint" in cli.refusal("convert", tmp_path / "alone.meta", tmp_path / name)
    assert not (tmp_path / name).exists()


def test_quantised_weights_are_given_and_taken_as_floats(tmp_path):
    graph, weights = gd.Graph(), np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": [1, 64]})
    graph.add_op("MatMul", [x, graph.constant(weights, name="w")], name="y")
    gd.optimize(gd.Model(graph), weights="int8").save(tmp_path / "small.pb")
    cli.succeed("convert", tmp_path / "small.pb", tmp_path / "w.npz")
    (stored,) = np.load(tmp_path / "w.npz").items()
    np.testing.assert_allclose(stored[1], weights, atol=0.02)
    np.savez(tmp_path / "new.npz", **{stored[0]: weights * 2})
    cli.succeed("edit", tmp_path / "small.pb", tmp_path / "new.pb", "--set-weights", tmp_path / "new.npz")
    y = gd.Session(gd.load(tmp_path / "new.pb")).run("y", {"x": np.eye(1, 64)})
    np.testing.assert_allclose(y[0], weights[0] * 2, atol=0.04)


def test_text_that_would_lose_a_field_is_refused(tmp_path):
    data = gd.freeze(scaling_model(1)).graph.to_bytes() + b"\xf8\x7f\x01"
    (tmp_path / "m.pb").write_bytes(data)
    assert "no text form" in cli.refusal("convert", tmp_path / "m.pb", tmp_path / "m.pbtxt")


def test_saving_over_large_weights_that_are_open(tmp_path, monkeypatch):
    monkeypatch.setattr(files.pinning, "SMALL_BYTES", 0)
    model = gd.load(source := exports.module(tmp_path / "source"))
    scaling_model(1).save(source)
    model.save(tmp_path / "out")
    assert by_both(tmp_path / "out")["y"] == [[8, 11]]
