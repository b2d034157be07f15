"""Choosing a format, and handing options to its writer."""

import onnx
import pytest

import graphdef as gd
from graphdef.formats import registry
from graphdef.formats.base import Format, Written
from graphdef.model.origin import Holds

from support import cli
from support.graphs import scaling_model


def test_save_hands_its_options_to_the_writer(tmp_path):
    scaling_model(2).save(tmp_path / "m.onnx", opset=20, bind={"x": 3})
    written = onnx.load(tmp_path / "m.onnx")
    assert (written.opset_import[0].version, len(written.graph.input)) == (20, 0)


def test_the_library_names_a_keyword_and_the_command_a_flag(tmp_path):
    scaling_model(2).save(tmp_path / "m")
    with pytest.raises(gd.InvalidArgumentError, match=r"takes no opset=$"):
        scaling_model(2).save(tmp_path / "m.pb", opset=20)
    assert "takes no --opset" in cli.invoke("convert", tmp_path / "m", tmp_path / "m.pb", "--opset", 20).stderr
    with pytest.raises(gd.InvalidArgumentError, match="give overwrite= to"):
        scaling_model(2).save(tmp_path / "m", overwrite=False)
    assert "give --force to" in cli.refusal("convert", tmp_path / "m", tmp_path / "m")


def test_a_new_format_is_one_line_in_the_registry(tmp_path, monkeypatch):
    class Factor(Format):
        name, holds, suffixes = "factor", Holds.VARIABLES, (".factor",)

        def recognises(self, path, head):
            return head.startswith(b"factor ")

        def read(self, path, options):
            return scaling_model(float(path.read_text().split()[1]))

        def write(self, model, path, overwrite, options):
            path.write_text(f"factor {model.weights['w'].item()}")
            return Written()

    monkeypatch.setattr(registry, "FORMATS", [Factor(), *registry.FORMATS])
    scaling_model(2).save(tmp_path / "m")
    cli.succeed("convert", tmp_path / "m", tmp_path / "m.factor")
    assert gd.Session(gd.load(tmp_path / "m.factor")).run("y", {"x": 3}).tolist() == [8]
