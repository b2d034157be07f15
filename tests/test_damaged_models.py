"""Whatever is wrong with a model, each job gives a result or a GraphError."""

import random
from pathlib import Path

import pytest

import graphdef as gd

from support import exports, graphs
from support.mutation import damaged_copy, failures

pytestmark = pytest.mark.filterwarnings("ignore::graphdef.GraphWarning")

SOURCES = {
    "frozen": lambda folder: Path(__file__).parents[1] / "examples" / "classifier.pb",
    "objects": exports.module,
    "two tag sets": exports.two_tag_sets,
    "training": lambda folder: exports.training(folder) / "model.ckpt.meta",
}


@pytest.mark.parametrize("source", SOURCES)
def test_random_damage(source, tmp_path):
    original, broken = SOURCES[source](tmp_path / "original"), 0
    for seed in range(8):
        (folder := tmp_path / str(seed)).mkdir()
        damaged = damaged_copy(original, folder, random.Random(seed))
        assert list(failures(damaged, folder)) == [], f"seed {seed}"
        try:
            broken += bool(gd.diff(original, damaged))
        except gd.GraphError:
            broken += 1
    assert broken


def test_recorded_shapes_that_are_no_shapes():
    graph = graphs.read(graphs.placeholder("x", _output_shapes="type: DT_FLOAT"), graphs.typed("y", "Neg", "x"))
    assert gd.Session(gd.optimize(graph)).run("y", {"x": 2}) == -2


def test_a_gradient_through_inputs_of_the_wrong_rank():
    x = (graph := gd.Graph()).add_op("Placeholder", attrs={"dtype": gd.float32, "shape": [1, 2]})
    y = graph.add_op("Conv2D", [x, x], name="y", attrs={"strides": [1] * 4, "padding": "SAME"})
    with pytest.raises(gd.InvalidArgumentError, match=r"Cannot differentiate node 'y'.* do not fit"):
        gd.gradients(y, x)
