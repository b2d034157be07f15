"""The demo's files, judged by TensorFlow."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from support import reference

EXAMPLES = Path(__file__).parents[1] / "examples"
IMAGES = np.random.default_rng(0).normal(size=(16, 28, 28, 1)).astype(np.float32)


def read(path):
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), reference.v1.GraphDef())
    return reference.v1.GraphDef.FromString(path.read_bytes())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run([sys.executable, EXAMPLES / "demo.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def classifier():
    return read(EXAMPLES / "classifier.pb")


def test_the_example_has_a_working_dropout_branch(classifier):
    serving, training = (
        reference.run(classifier, "probabilities:0", {"image:0": IMAGES, "is_training:0": is_training})
        for is_training in (False, True)
    )
    assert not np.allclose(serving, training)


@pytest.mark.parametrize("name", ["edited.pb", "serving.pb", "serving.pbtxt"])
def test_the_result_keeps_the_probabilities_and_names_the_class(classifier, results, name):
    expected = reference.run(classifier, "probabilities:0", {"image:0": IMAGES})
    probabilities, labels = reference.run(read(results / name), ["probabilities:0", "label:0"], {"image:0": IMAGES})
    np.testing.assert_array_equal(probabilities, expected)
    np.testing.assert_array_equal(labels, expected.argmax(axis=1))


def test_only_the_dropout_branch_is_gone(classifier, results):
    before = {node.name for node in classifier.node}
    after = {node.name for node in read(results / "serving.pb").node}
    assert before - after == {name for name in before if name.startswith(("dropout/", "is_training"))}


def test_the_optimised_example_is_smaller_and_gives_the_same_results(results, classifier):
    optimized = read(results / "optimized.pb")
    assert not {"FusedBatchNorm", "FusedBatchNormV3", "Switch", "Identity"} & {node.op for node in optimized.node}
    got, want = (reference.run(graph, "probabilities:0", {"image:0": IMAGES}) for graph in (optimized, classifier))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)
