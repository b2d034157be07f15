"""Whole commands on Keras's ResNet-50, from the start of the process to its end."""

import sys
import tempfile
from pathlib import Path

from benchmarks import fixtures
from benchmarks.measure import command_cost
from benchmarks.registry import Faster, Row, benchmark

BIN = Path(sys.executable).parent

TENSORFLOW_FREEZE = """
import sys
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
model = tf.saved_model.load(sys.argv[1])
frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
open(sys.argv[2], "wb").write(frozen.graph.as_graph_def().SerializeToString())
"""


@benchmark
def info(scale):
    model = fixtures.resnet50()
    ours = command_cost(BIN / "graphdef", "info", model)
    peer = command_cost(BIN / "saved_model_cli", "show", "--all", "--dir", model)
    yield Row("info, ResNet-50", ours.seconds, "saved_model_cli show", peer.seconds, Faster(15))


@benchmark
def freeze(scale):
    model = fixtures.resnet50()
    with tempfile.TemporaryDirectory() as folder:
        ours = command_cost(BIN / "graphdef", "freeze", model, f"{folder}/ours.pb", "--force")
        peer = command_cost(sys.executable, "-c", TENSORFLOW_FREEZE, model, f"{folder}/peer.pb")
    yield Row("freeze ResNet-50", ours.seconds, "convert_variables_to_constants_v2", peer.seconds, Faster(10))
