"""Finding the layer at which two models part."""

import json
import subprocess
import tempfile

import graphdef as gd
from benchmarks import fixtures
from benchmarks.measure import best_time
from benchmarks.registry import AtMost, Row, benchmark
from benchmarks.rows.commands import BIN


def alive(model):
    """With Keras's initial weights the activations die out, and every output is the same. These keep them up."""
    for name, value in model.weights.items():
        if "kernel" in name:
            terms = value.size // value.shape[-2 if value.shape[-1] == 1 else -1]
            model.weights[name] = value / value.std() * (1.5 / terms) ** 0.5
    return model


@benchmark
def compare(scale):
    model = alive(gd.load(fixtures.mobilenet_v2()))
    with tempfile.TemporaryDirectory() as folder:
        gd.optimize(model).save(f"{folder}/small.pb")
        model.weights["block_8_project/kernel"] = model.weights["block_8_project/kernel"] * 1.5
        model.save(f"{folder}/changed")

        def run():
            command = [BIN / "graphdef", "compare", f"{folder}/changed", f"{folder}/small.pb", "--json"]
            first = json.loads(subprocess.run(command, capture_output=True).stdout)["first_difference"]
            assert "block_8_project" in first["a"], first

        yield Row("compare, one changed layer of MobileNetV2", best_time(run, repeat=3), "the limit", 5, AtMost(1))
