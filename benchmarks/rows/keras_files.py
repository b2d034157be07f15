"""From a Keras file to a first result, and to ONNX, as whole processes."""

import sys
import tempfile

import numpy as np

from benchmarks import fixtures
from benchmarks.measure import command_cost
from benchmarks.registry import Faster, Row, benchmark
from benchmarks.rows.commands import BIN

LOAD = "import sys, keras, numpy; model = keras.models.load_model(sys.argv[1]); y = model(numpy.load(sys.argv[2]))"
EXPORT = f"{LOAD}; model.export(sys.argv[3], format='onnx')"  # it exports only a model that has been called


@benchmark
def keras(scale):
    model = fixtures.resnet50_keras()
    with tempfile.TemporaryDirectory() as folder:
        np.save(image := f"{folder}/image.npy", fixtures.image())
        ours = command_cost(BIN / "graphdef", "run", model, "--feed", f"input_layer={image}")
        peer = command_cost(sys.executable, "-c", LOAD, model, image)
        yield Row("first result from resnet50.keras", ours.seconds, "Keras", peer.seconds, Faster(8))
        ours = command_cost(BIN / "graphdef", "convert", model, f"{folder}/ours.onnx", "--force")
        peer = command_cost(sys.executable, "-c", EXPORT, model, image, f"{folder}/peer.onnx", repeat=1)
        yield Row("resnet50.keras to ONNX, verified", ours.seconds, "model.export", peer.seconds, Faster(15))
