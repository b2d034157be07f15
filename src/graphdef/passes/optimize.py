"""Freeze a model, simplify it, and check that its results are what they were."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphdef.errors import GraphWarning, InvalidArgumentError, VerificationError, listed, quoted
from graphdef.ir import kinds
from graphdef.ir.attr_checks import OUTPUT_SHAPES
from graphdef.ir.graph import Graph
from graphdef.ir.names import parse_input
from graphdef.ir.placeholders import declared_shape, recorded_shape
from graphdef.ir.problems import refuse_errors
from graphdef.ir.validation import file_problems, node_problems
from graphdef.model.model import Model, as_model
from graphdef.model.selection import TensorSpec
from graphdef.passes import pipeline, training
from graphdef.passes.binding import bind as bind_inputs
from graphdef.passes.binding import drop_dead_branches, settle_defaults
from graphdef.passes.compression_error import measure_compression
from graphdef.passes.freeze import freeze_variables, name_after_keys
from graphdef.passes.isolating import inlined
from graphdef.passes.metering import Meter, OptimizeReport
from graphdef.passes.pipeline import Pass
from graphdef.passes.verification import Baseline, runner_of
from graphdef.rewrite.workspace import Workspace
from graphdef.shapes import UNKNOWN


def optimize(
    model: Model | Graph,
    *,
    signature: str | None = None,
    inputs: TensorSpec = None,
    outputs: TensorSpec = None,
    bind: Mapping[str, Any] | None = None,
    strip_training: bool = False,
    nhwc: bool = False,
    weights: str | None = None,
    exact: bool = False,
    passes: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    verify: bool = True,
    feeds: Mapping[str, Any] | None = None,
    report: OptimizeReport | None = None,
    progress: Callable[[str], object] | None = None,
) -> Model:
    """A new, small inference graph of one computation.

    It is run against the original, on `feeds` or on generated inputs, and a mismatch raises VerificationError.
    If that cannot be done, `report` says why; without a report, a GraphWarning does.
    """
    model = as_model(model)
    if weights is not None and (exact or weights not in pipeline.COMPRESSIONS):
        raise InvalidArgumentError(f"weights must be {listed(pipeline.COMPRESSIONS)}, and cannot go with exact")
    requested = [name for name, wanted in (("strip-training", strip_training), ("nhwc", nhwc)) if wanted]
    chosen = pipeline.choose(passes, list(skip), requested, exact)
    choice: dict[str, Any] = {"signature": signature, "inputs": inputs, "outputs": outputs}
    found, progress = report or OptimizeReport(), progress or (lambda step: None)

    job, meter = Job(model, choice, bind or {}, chosen), Meter(found, model)
    for step in job.steps():
        progress(step)
        meter.book(step, job.graph)
    result = job.result()
    baseline = None
    if verify:
        progress("verify")
        baseline = job.baseline(result, feeds)
        found.verdict = baseline.compare(runner_of(result), job.keeps_checks)
        if found.verdict.mismatch:
            culprit = Job(model, choice, bind or {}, chosen).first_step_to_differ(baseline, job.removed_dropout)
            hint = ". It changes rounding, which --exact rules out" if culprit == "fold-weights" else ""
            raise VerificationError(f"The pass {quoted(culprit)} changed the results: {found.verdict.mismatch}{hint}")
        if report is None and not found.verdict.is_verified:
            warnings.warn(f"The optimised model is unverified: {found.verdict.reason}", GraphWarning, stacklevel=2)

    if weights is not None:
        for each in pipeline.run_passes(job.workspace(), [pipeline.COMPRESSIONS[weights]]):
            meter.book(each.name, job.graph)
        result = job.result()
        found.compression_error = measure_compression(baseline, runner_of(result)) if baseline else None
    return result


class Job:
    """One run of the passes. `is_bounded` refuses early what no GraphDef could hold."""

    def __init__(
        self,
        model: Model,
        choice: dict[str, Any],
        bound: Mapping[str, Any],
        passes: list[Pass],
        is_bounded: bool = True,
    ) -> None:
        self._is_bounded = is_bounded
        self._model, self._choice, self._bound, self._passes = model, choice, bound, passes
        self.part = inlined(model, **choice)
        self._without_dropout: Model | None = None
        self._dropouts = self._dropouts_at_first = 0
        self.graph = self.part.graph
        _drop_recorded_shapes(self.graph)
        self._bound_arrays = bind_inputs(self.part, bound)
        settle_defaults(self.part)

    def steps(self) -> Iterator[str]:
        """Do the work, and yield the name of each step when it is done."""
        part = self.part
        if part.has_writes():
            drop_dead_branches(part)
        freeze_variables(part, self._is_bounded)
        name_after_keys(part)
        yield "freeze"
        space = self.workspace()
        passes = [
            replace(each, run=self._strip_training) if each.name == "strip-training" else each
            for each in pipeline.safe_for(space, self._passes)
        ]
        for index, each in enumerate(pipeline.run_passes(space, passes)):
            if not index and self._dropouts:
                self._without_dropout, self._dropouts_at_first = self.result(), self._dropouts
            yield each.name

    def _strip_training(self, space: Workspace) -> None:
        self._dropouts += training.strip_training(space)

    @property
    def keeps_checks(self) -> bool:
        return all(each.name != "strip-training" for each in self._passes)

    @property
    def removed_dropout(self) -> bool:
        return self._without_dropout is not None

    def workspace(self) -> Workspace:
        return Workspace(self.graph, self.part.referenced(), self.part.tensors)

    def result(self) -> Model:
        """The graph as it now is, in a model of its own."""
        part = self.part.copy()
        readers = [node for node in part.graph.op_nodes() if node.op != "Const"]  # checking a weight would copy it
        problems = [*file_problems(part.graph), *node_problems(part.graph, readers)]
        refuse_errors(problem for problem in problems if problem.code != "unknown-op")
        return part.to_model()

    def baseline(self, result: Model, feeds: Mapping[str, Any] | None) -> Baseline:
        """Removing dropout changes the results on purpose, so only what came after it can be checked."""
        if self._dropouts > self._dropouts_at_first:
            return Baseline(note="its dropout could only be removed after other passes had changed it")
        if feeds is not None:
            bound = {parse_input(name) for name in self._bound}
            feeds = {key: value for key, value in feeds.items() if parse_input(key) not in bound}
        if self._without_dropout is None:
            return Baseline.of(self._model, self._choice, self._bound_arrays, result, feeds)
        baseline = Baseline.of(self._without_dropout, {}, {}, self._without_dropout, feeds)
        baseline.note = baseline.note or "against the frozen model without its dropout"
        return baseline

    def first_step_to_differ(self, baseline: Baseline, after_dropout: bool) -> str:
        revision = None
        for step in self.steps():
            if revision != (revision := (self.graph.revision, self.graph.library.revision)):
                is_comparable = not after_dropout or self._without_dropout is not None
                if is_comparable and baseline.compare(runner_of(self.result()), self.keeps_checks).mismatch:
                    return step
        return "unknown: the mismatch did not happen again"


def _drop_recorded_shapes(graph: Graph) -> None:
    """They would go stale. What an input has recorded is part of its meaning, and moves to its `shape`."""
    for body in (graph, *Workspace(graph).bodies()):
        for node in body.op_nodes():
            if OUTPUT_SHAPES in node.attrs.stored and node.op != kinds.ARGUMENT:
                recorded = recorded_shape(node.output()) if node.op in kinds.PLACEHOLDER else UNKNOWN
                if recorded.rank is not None and declared_shape(node).is_compatible_with(recorded):
                    node.attrs["shape"] = declared_shape(node).merge(recorded)
                del node.attrs[OUTPUT_SHAPES]
