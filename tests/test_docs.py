"""The examples in the manual run, and the command reference is complete."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from click.testing import CliRunner

from graphdef.cli.app import cli

ROOT = Path(__file__).parents[1]
PAGES = ["commands", "editing", "models", "running", "optimizing", "gradients", "onnx", "drawing"]


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    network = tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(3,), name="dense")])
    module, path = tf.Module(), tmp_path_factory.mktemp("regression")
    module.weights = network.weights
    serve = tf.function(lambda x: {"y": network(x)}).get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(module, str(path), serve)
    return path


@pytest.fixture
def run_page(regression, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "regression").symlink_to(regression)
    monkeypatch.chdir(tmp_path)

    def run(page):
        names, blocks = {"__name__": "example"}, re.findall(r"```(python|sh|console)\n(.*?)```", page.read_text(), re.S)
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            for command in re.findall(r"^(?:\$ )?graphdef (.*)", code, re.M):
                result = CliRunner().invoke(cli, shlex.split(command, comments=True))
                assert result.exit_code == 0, result.stderr
                if language == "console":
                    assert re.sub(r"error \S+", "", result.stdout) in re.sub(r"error \S+", "", code)
        return len(blocks)

    return run


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_examples_run(page, run_page):
    assert run_page(ROOT / page)
    if page == "docs/gradients.md":
        trained = tf.saved_model.load("trained/").signatures["serving_default"]
        np.testing.assert_allclose(trained(x=tf.ones([1, 3]))["y"], [[10]], atol=0.1)


def test_the_reference_names_every_command_and_flag():
    reference = (ROOT / "docs/commands.md").read_text()
    for name, command in cli.commands.items():
        assert f"`{name} " in reference
        assert not [flag for p in command.params for flag in p.opts if flag.startswith("--") and flag not in reference]
