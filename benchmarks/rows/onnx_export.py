"""Exporting to ONNX, and running on ONNX Runtime."""

import sys
import tempfile

from benchmarks import fixtures
from benchmarks.measure import command_cost, in_fresh_process
from benchmarks.registry import AtMost, Faster, Row, benchmark
from benchmarks.rows.commands import BIN
from benchmarks.rows.optimizing import our_run_time, tensorflow_run_time


@benchmark
def onnx_runs(scale):
    for name, path, factor in (("ResNet-50", fixtures.resnet50(), 1.1), ("MobileNetV2", fixtures.mobilenet_v2(), 1.7)):
        ours, peer = in_fresh_process(our_run_time, path, "onnxruntime"), in_fresh_process(tensorflow_run_time, path)
        yield Row(f"repeated runs of {name}, ONNX Runtime", ours, "Session.run", peer, Faster(factor))


@benchmark
def onnx(scale):
    model = fixtures.resnet50()
    with tempfile.TemporaryDirectory() as folder:
        ours = command_cost(BIN / "graphdef", "convert", model, f"{folder}/ours.onnx", "--force")
        flags = ["--saved-model", model, "--opset", "18", "--output", f"{folder}/peer.onnx"]
        peer = command_cost(sys.executable, "-m", "tf2onnx.convert", *flags, repeat=1)
    yield Row("ResNet-50 to ONNX, verified", ours.seconds, "tf2onnx", peer.seconds, Faster(15))
    yield Row("ResNet-50 to ONNX, peak memory", ours.megabytes, "a gigabyte", 1000, AtMost(1), "MB")
