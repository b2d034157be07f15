"""A session's runs on ONNX Runtime."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphdef.errors import GraphWarning, InvalidArgumentError, listed
from graphdef.ir.output import Output
from graphdef.model.model import Model
from graphdef.onnx.conversion import Conversion
from graphdef.onnx.exported import Runtime


@dataclass(frozen=True)
class OnnxPlan:
    runtime: Runtime

    def run(self, feeds: Sequence[Any]) -> list[Any]:
        return list(self.runtime.run({f"input {index}": value for index, value in enumerate(feeds)}).values())


def make_plan(model: Model, feeds: Sequence[Output], fetches: Sequence[Output], **settings: Any) -> OnnxPlan:
    """The part of the model between these tensors, frozen as it is now. No node is renamed: no key is a valid name."""
    inputs = {f"input {index}": tensor for index, tensor in enumerate(feeds)}
    outputs = {f"output {index:06}": tensor for index, tensor in enumerate(fetches)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphWarning)  # they are about the file, and there is none
        exported = Conversion(model, inputs=inputs, outputs=outputs).export()
    if unfed := [port.name for port in exported.skeleton.graph.input if port.name not in inputs]:
        raise InvalidArgumentError(f"Cannot run: it needs a value for {listed(unfed, 20)}")
    return OnnxPlan(exported.runtime(**settings))
