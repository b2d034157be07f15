"""The audit of Keras's ResNet-50, from the start of the process to its end."""

import sys
from pathlib import Path

from benchmarks import fixtures
from benchmarks.measure import command_cost
from benchmarks.registry import Faster, Row, benchmark

BIN = Path(sys.executable).parent


@benchmark
def audit(scale):
    model = fixtures.resnet50()
    ours = command_cost(BIN / "graphdef", "audit", model)
    peer = command_cost(BIN / "saved_model_cli", "scan", "--dir", model)
    yield Row("audit, ResNet-50", ours.seconds, "saved_model_cli scan", peer.seconds, Faster(8))
