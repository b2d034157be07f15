"""The files of a SavedModel: nothing is lost, and nothing from outside gets in."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphdef as gd
from graphdef import files

from support import cli, exports, reference
from support.exports import by_both, contents, message_of

SHARD = "variables/variables.data-00000-of-00001"


@pytest.fixture
def source(tmp_path):
    folder = exports.module(tmp_path / "source")
    (folder / "README.md").write_text("notes")
    return folder


@pytest.mark.parametrize("export", [exports.module, exports.two_tag_sets])
def test_a_copy_is_the_same_to_the_byte_and_text_loses_nothing(tmp_path, export):
    source = export(tmp_path / "source")
    cli.succeed("convert", source, tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(source)
    cli.succeed("convert", source, tmp_path / "text", "--text")
    original = message_of(source)
    assert text_format.Parse((tmp_path / "text/saved_model.pbtxt").read_text(), type(original)()) == original
    gd.load(tmp_path / "text").save(tmp_path / "back", text=False)
    assert message_of(tmp_path / "back") == original


def test_choosing_a_tag_set(tmp_path):
    source = exports.two_tag_sets(tmp_path / "source")
    assert [s["tags"] for s in cli.report("info", source)["tag_sets"]] == [["serve"], ["train", "gpu"]]
    assert "'serve', 'train,gpu'" in cli.refusal("info", source, "--tags", "gpu")
    cli.succeed("convert", source, tmp_path / "out", "--tags", "gpu,train")
    assert len(message_of(tmp_path / "out").meta_graphs) == 1
    assert by_both(tmp_path / "out", tags=["train", "gpu"]) == {"y": [[3, 8]], "ids": [1, -1]}


def test_saving_over_the_source_leaves_the_model_and_its_copies_usable(source, tmp_path):
    before, model = contents(source), gd.load(source)
    copy = model.copy()
    model.weights["dense/kernel"] = np.eye(2)
    model.save(source)
    model.save(source)
    assert set(contents(source)) == set(before) - {"fingerprint.pb"}
    assert by_both(source)["y"] == [[2, 3]]
    copy.save(tmp_path / "old")
    assert contents(tmp_path / "old") == before


@pytest.mark.parametrize(("command", "entry"), [("convert", "saved_model.pb"), ("freeze", "")])
def test_other_files_outlive_a_rewrite_in_place(source, command, entry):
    cli.succeed(command, source / entry, source, "--force")
    assert (source / "README.md").read_text() == "notes"
    assert by_both(source) == {"y": [[8, 11]], "ids": [1, -1], "codes": [20, 0]}


def test_the_fingerprint_of_a_later_model_is_not_taken_over(source, tmp_path):
    model, own = gd.load(source), (source / "fingerprint.pb").read_bytes()
    gd.load(exports.two_tag_sets(tmp_path / "other")).save(source)
    (source / "fingerprint.pb").write_bytes(b"theirs")
    model.save(tmp_path / "out")
    assert (tmp_path / "out/fingerprint.pb").read_bytes() == own


def test_saving_twice_into_a_folder_inside_the_source(source):
    before = contents(source)
    for _ in range(2):
        cli.succeed("convert", source, source / "inner", "--force")
    assert contents(source / "inner") == before


@pytest.mark.parametrize("step", [(files.PinnedFile, "copy_to"), (files.drafts, "flush"), (files.replacing, "_move")])
def test_an_interrupted_save_changes_nothing(source, monkeypatch, step):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    before = contents(source.parent)
    monkeypatch.setattr(*step, interrupt)
    assert cli.invoke("edit", source, source, "--force", "--clear-devices").exit_code == 130
    assert contents(source.parent) == before


def test_a_folder_of_other_things_is_not_replaced(source):
    assert "holds no SavedModel" in cli.refusal("convert", source, source.parent, "--force")


@pytest.mark.parametrize("name", ["../../private.txt", "../README.md", "{folder}/private.txt"])
def test_an_asset_path_that_leaves_the_folder(source, tmp_path, name):
    (tmp_path / "private.txt").write_text("a\n")
    filename = name.format(folder=tmp_path)
    exports.change_message(source, lambda meta: setattr(meta.asset_file_def[0], "filename", filename))
    before = contents(tmp_path)
    for command, dest in (("convert", "out"), ("convert", "out.meta"), ("freeze", "out.pb")):
        assert "leads out" in cli.refusal(command, source, tmp_path / dest)
    assert "leads out" in cli.refusal("check", source, "--strict")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("entry", ["assets/vocab.txt", "assets", "README.md", "variables", SHARD])
def test_a_link_that_leaves_the_folder(source, tmp_path, entry):
    (source / entry).symlink_to((source / entry).rename(tmp_path / "outside"))
    assert "leads out" in cli.refusal("convert", source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_links_that_lead_to_each_other(source, tmp_path):
    (source / "assets/there").symlink_to(source / "variables")
    (source / "variables/back").symlink_to(source / "assets")
    assert "a folder that holds it" in cli.refusal("convert", source, tmp_path / "out")


@pytest.mark.parametrize("damage", ["flipped", "short", "missing"])
def test_a_damaged_shard(source, tmp_path, damage):
    data = (source / SHARD).read_bytes()
    (source / SHARD).unlink()
    if damage != "missing":
        (source / SHARD).write_bytes(bytes([data[0] ^ 1]) + data[1:] if damage == "flipped" else data[:10])
        assert cli.report("info", source)["parameters"] == 6
    for command, dest in (("convert", "out"), ("convert", "out.npz"), ("convert", "out.meta"), ("freeze", "out.pb")):
        assert "variables" in cli.refusal(command, source, tmp_path / dest)
    assert list(tmp_path.iterdir()) == [source]
    if damage != "flipped":
        assert any(problem["code"] == "checkpoint" for problem in cli.report("check", source)["problems"])


def test_a_missing_asset_that_the_signature_does_not_use(tmp_path):
    source = exports.two_tag_sets(tmp_path / "source")
    cli.succeed("edit", source, source, "--force", "--add-signature", "s", "--outputs", "y")
    (source / "assets/vocab.txt").unlink()
    assert {problem["code"] for problem in cli.report("check", source)["problems"]} == {"asset"}
    assert "'vocab.txt' is missing" in cli.succeed("convert", source, tmp_path / "out").stderr
    cli.succeed("freeze", source, tmp_path / "out.pb", "--signature", "s")
    frozen = gd.load(tmp_path / "out.pb")
    assert reference.run(frozen.graph, "y:0", {"x:0": exports.X}).tolist() == [[3, 8]]


def test_keras_3_variables_that_the_saver_never_restores(tmp_path):
    import keras

    network = keras.Sequential([keras.Input([2], name="x"), keras.layers.Dense(1, use_bias=False, name="dense")])
    network.set_weights([np.float32([[3], [4]])])
    tf.saved_model.save(network, str(tmp_path / "saved"))
    assert "never restores" in cli.refusal("check", tmp_path / "saved", "--strict")
    frozen = gd.freeze(gd.load(tmp_path / "saved"))
    (signature,) = frozen.signatures.values()
    (x,), (y,) = signature.inputs.values(), signature.outputs.values()
    assert reference.run(frozen.graph, y.name, {x.name: exports.X}).tolist() == [[11]]

    network.export(str(tmp_path / "exported"), verbose=False)
    model = gd.load(tmp_path / "exported")
    assert list(model.weights) == [network.weights[0].path]
    model.weights[network.weights[0].path] = [[1], [1]]
    model.save(tmp_path / "out")
    assert by_both(tmp_path / "out", {"x": exports.X}) == {"output_0": [[3]]}
