"""From a model to a checked ONNX file: freeze, optimise, lower, load, compare."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from graphdef import files
from graphdef.errors import GraphWarning, NotFoundError, UnsupportedError, VerificationError, listed, quoted
from graphdef.ir import frames
from graphdef.ir.call_graph import check_expansion
from graphdef.ir.custom_gradients import drop_overrides
from graphdef.ir.graph import Graph
from graphdef.ir.placeholders import InputShapes
from graphdef.model.model import Model, as_model
from graphdef.model.selection import TensorSpec
from graphdef.model.signatures import Signature
from graphdef.onnx.exported import DEFAULT_OPSET, Exported, Runtime, export
from graphdef.passes import pipeline
from graphdef.passes.edit import edit
from graphdef.passes.freeze import untie_outputs
from graphdef.passes.optimize import Job
from graphdef.passes.verification import Arrays, Baseline, Outcome, Verdict
from graphdef.rewrite.raising import raise_control_flow
from graphdef.runtime.steps import EffectLog
from graphdef.session.feeding import as_fed
from graphdef.shapes import UNKNOWN

Ahead = Callable[[Callable[[], Baseline]], AbstractContextManager[Callable[[], Baseline | None]]]


@dataclass
class Conversion:
    """The options of `to_onnx`."""

    model: Model
    signature: str | None = None
    inputs: TensorSpec = None
    outputs: TensorSpec = None
    opset: int = DEFAULT_OPSET
    inputs_as_nchw: Iterable[str] = ()
    input_shapes: InputShapes | None = None
    bind: Mapping[str, Any] | None = None
    verify: bool = True
    feeds: Mapping[str, Any] | None = None
    ahead: Ahead | None = None
    """Starts work that is wanted later, somewhere else."""

    def __post_init__(self) -> None:
        model = self.model
        if self.input_shapes:
            model = edit(model, signature=self.signature, input_shapes=self.input_shapes)
        choice: dict[str, Any] = {"signature": self.signature, "inputs": self.inputs, "outputs": self.outputs}
        self._job = Job(model, choice, self.bind or {}, pipeline.choose(None, (), (), exact=False), is_bounded=False)

    def export(self) -> Exported:
        for graph in (self._job.graph, *self._job.workspace().bodies()):
            drop_overrides(graph)
        untie_outputs(self._job.part)
        for _ in self._job.steps():
            pass
        self._optimized = self._job.result()
        graph, signature = self._job.graph, self._job.part.ends
        ends = self._ends = Signature(dict(signature.inputs), dict(signature.outputs))
        graph._listeners.clear()
        for node in graph.select(op="PlaceholderWithDefault"):
            if node.output() not in ends.inputs.values():
                graph.redefine(node, "Identity", node.inputs)
        names = ends.names()["outputs"]
        if looping := [tensor.name for tensor in ends.outputs.values() if frames.gives_into_loop(tensor.node)]:
            raise UnsupportedError(f"ONNX cannot give a tensor from inside a loop as an output: {listed(looping)}")
        raise_control_flow(graph)
        check_expansion(graph, list(graph.op_nodes()))
        ends.outputs.update({key: graph.tensor(name) for key, name in names.items()})
        return export(graph, ends, self.opset, [self._input_key(name) for name in self.inputs_as_nchw])

    def _input_key(self, name: str) -> str:
        for key, tensor in self._ends.inputs.items():
            if name in (key, tensor.name, tensor.node.name):
                return key
        raise NotFoundError(f"There is no input {quoted(name)}; the inputs are {listed(self._ends.inputs)}")

    def check(self, runtime: Runtime, baseline: Baseline | None = None) -> Verdict:
        """ONNX Runtime must give what our NumPy runtime makes of the original."""
        if not self.verify:
            return Verdict(reason="verification was turned off")
        inputs = self._ends.inputs

        def run(given: Arrays) -> Outcome:
            return Outcome(runtime.run({k: as_fed(t, given[k], UNKNOWN) for k, t in inputs.items()}), EffectLog())

        verdict = baseline.compare(run, keeps_checks=False) if baseline and (baseline.cases or baseline.note) else None
        if verdict is None or verdict.mismatch:  # to judge a mismatch, the original must be at hand
            verdict = self._job.baseline(self._optimized, self.feeds).compare(run, keeps_checks=False)
        if verdict.mismatch:
            raise VerificationError(f"The ONNX model does not give the original's results: {verdict.mismatch}")
        if self.input_shapes and verdict.is_verified:
            return replace(verdict, reason=verdict.reason or "against the model with its new input shapes")
        return verdict

    def write(self, path: files.StrPath, overwrite: bool = True) -> tuple[Exported, Verdict]:
        path = files.as_path(path)
        files.check_destination(path, overwrite)
        with self._early_baseline() as baseline:
            exported = self.export()
            if exported.is_large:
                files.check_destination(path.with_name(f"{path.name}.data"), overwrite)
            with files.staged(path, overwrite, has_siblings=exported.is_large) as draft, ThreadPoolExecutor(1) as pool:
                exported.write(draft.path)
                flushing = pool.submit(files.flush, draft.path)  # the disk works while the result is checked
                verdict = self.check(exported.runtime(draft.path, is_for_one_run=True), baseline())
                flushing.result()
        return exported, verdict

    def _early_baseline(self) -> AbstractContextManager[Callable[[], Baseline | None]]:
        """With inputs to be made up, the original can run before anything else is known."""
        if self.ahead is None or not self.verify or self.feeds is not None:
            return nullcontext(lambda: None)
        return self.ahead(lambda: self._job.baseline(self._job.result(), None))


def to_onnx(
    model: Model | Graph,
    path: files.StrPath | None = None,
    *,
    signature: str | None = None,
    inputs: TensorSpec = None,
    outputs: TensorSpec = None,
    input_shapes: InputShapes | None = None,
    bind: Mapping[str, Any] | None = None,
    opset: int = DEFAULT_OPSET,
    inputs_as_nchw: str | Iterable[str] = (),
    verify: bool = True,
    feeds: Mapping[str, Any] | None = None,
    overwrite: bool = True,
) -> Any:
    """One computation of a model as an `onnx.ModelProto`, verified on ONNX Runtime; or with `path`, as a file.

    `inputs_as_nchw` are the keys of images to take channels first. The rest is as for `optimize` and `edit`.
    """
    images = [inputs_as_nchw] if isinstance(inputs_as_nchw, str) else inputs_as_nchw
    conversion = Conversion(
        as_model(model), signature, inputs, outputs, opset, images, input_shapes, bind, verify, feeds
    )
    if path is None:
        exported = conversion.export()
        verdict = conversion.check(exported.runtime(is_for_one_run=True))
    else:
        exported, verdict = conversion.write(path, overwrite)
    if conversion.verify and not verdict.is_verified:
        warnings.warn(f"The ONNX model is unverified: {verdict.reason}", GraphWarning, stacklevel=2)
    return exported.proto() if path is None else None
