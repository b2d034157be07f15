"""A model opens with the weights that TensorFlow would restore, and keeps them or raises."""

import os
import shutil

import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.files import pinning

from support import cli, reference
from support.graphs import scaling_model
from support.reference import v1


def train(*prefixes, **options):
    """Save `y = x * w` under each prefix, with w = 1, 2 and so on."""
    with tf.Graph().as_default() as graph, reference.session(graph) as session:
        w = v1.Variable(0.0, name="w")
        tf.multiply(v1.placeholder(tf.float32, [], "x"), w, "y")
        saver = v1.train.Saver(**options)
        for value, prefix in enumerate(prefixes, 1):
            os.makedirs(os.path.dirname(prefix), exist_ok=True)
            session.run(w.assign(value))
            saver.save(session, str(prefix))


def w_of(path, **options):
    return gd.load(path, **options).weights["w"].item()


def select(folder, stored):
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{stored}"\n')


@pytest.mark.parametrize("relative", [False, True])
def test_a_training_folder_opens_as_its_latest_graph(tmp_path, relative):
    train(tmp_path / "m-9", tmp_path / "m-10", tmp_path / "m-2", save_relative_paths=relative)
    assert tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "m-2")
    assert gd.Session(gd.load(tmp_path)).run("y", {"x": 2}) == 6


def test_the_state_file_may_lead_into_a_subfolder(tmp_path):
    train(tmp_path / "m", tmp_path / "best/m")
    select(tmp_path, "best/m")
    assert w_of(tmp_path) == tf.train.load_variable(str(tmp_path), "w") == 2


@pytest.mark.parametrize("stored", ["m-3", "best/m-1"])
def test_nothing_stands_in_for_a_checkpoint_that_is_gone(tmp_path, stored):
    train(tmp_path / "m-1")
    select(tmp_path, stored)
    with pytest.raises(gd.NotFoundError, match=f"{stored}', which is gone.*m-1"):
        gd.load(tmp_path)


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_folder_that_was_moved_or_copied(tmp_path, carry):
    train(tmp_path / "run/m-1", tmp_path / "run/m-2")
    carry(tmp_path / "run", tmp_path / "backup")
    assert w_of(tmp_path / "backup") == 2


def test_a_copy_whose_original_has_changed_is_refused(tmp_path):
    train(tmp_path / "run/m")
    shutil.copytree(tmp_path / "run", tmp_path / "backup")
    train(tmp_path / "run/other", tmp_path / "run/m")
    with pytest.raises(gd.InvalidArgumentError, match="outside the folder"):
        gd.load(tmp_path / "backup")
    assert w_of(tmp_path / "backup/m.meta") == 1


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_prefix_that_ends_in_a_slash(tmp_path, monkeypatch, is_absolute):
    monkeypatch.chdir(tmp_path)
    train(prefix := f"{tmp_path}/model/" if is_absolute else "model/")
    assert w_of("model/.meta") == w_of("model/.meta", checkpoint=prefix) == w_of(prefix) == 1


def test_a_meta_file_beside_a_folder_of_its_name(tmp_path):
    train(tmp_path / "m", tmp_path / "m/inner")
    assert w_of(tmp_path / "m.meta") == 1


def test_diff_does_not_call_weights_equal_that_it_has_not_found(tmp_path):
    train(tmp_path / "a/m", tmp_path / "b/m")
    for name in "ab":
        shutil.copy(tmp_path / name / "m.meta", tmp_path / f"{name}.meta")
    result = cli.invoke("diff", tmp_path / "a.meta", tmp_path / "b.meta")
    assert "no differences" not in result.stdout and "not compared" in result.output


def overwrite(shard):
    with shard.open("r+b") as file:
        file.write(b"\1")


@pytest.mark.parametrize("change", [overwrite, os.unlink, lambda shard: os.truncate(shard, 0)])
@pytest.mark.parametrize("is_large", [False, True])
def test_files_that_change_under_a_model(tmp_path, monkeypatch, change, is_large):
    if is_large:
        monkeypatch.setattr(pinning, "SMALL_BYTES", 0)
    scaling_model(3).save(tmp_path / "m.meta")
    unread, read = gd.load(tmp_path / "m.meta"), gd.load(tmp_path / "m.meta").weights["w"]
    change(tmp_path / "m.data-00000-of-00001")
    assert read == 3
    if is_large:
        with pytest.raises(gd.FormatError, match=r"since the model was opened|checksum"):
            unread.weights["w"]
    else:
        assert unread.weights["w"] == 3


def test_an_open_model_holds_no_descriptor(tmp_path, monkeypatch):
    monkeypatch.setattr(pinning, "SMALL_BYTES", 0)
    scaling_model(3).save(tmp_path / "m")
    before = len(os.listdir("/dev/fd"))
    models = [gd.load(tmp_path / "m") for _ in range(20)]
    assert [model.weights["w"].item() for model in models] == [3] * 20
    assert len(os.listdir("/dev/fd")) <= before


def test_check_finds_a_flipped_bit(tmp_path):
    scaling_model(3).save(tmp_path / "m")
    overwrite(tmp_path / "m/variables/variables.data-00000-of-00001")
    assert [(problem.severity, problem.code) for problem in gd.check(gd.load(tmp_path / "m"))] == [
        ("error", "checksum")
    ]
