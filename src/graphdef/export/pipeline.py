"""The way from a model to a checked file, which is the same for every target."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic

from graphdef import files
from graphdef.comparison.first_difference import where_they_part
from graphdef.comparison.tracing import Traceable
from graphdef.comparison.verification import Baseline, Verdict
from graphdef.errors import GraphWarning, VerificationError
from graphdef.export.options import ExportOptions
from graphdef.export.prepare import prepare
from graphdef.export.target import A, Target
from graphdef.ir.output import Output
from graphdef.model.model import Model
from graphdef.model.selection import Choice
from graphdef.passes import pipeline
from graphdef.rewrite.driver import apply_rules
from graphdef.runtime.steps import EffectLog
from graphdef.session.feeding import as_fed
from graphdef.session.runner import Runner
from graphdef.shapes import UNKNOWN
from graphdef.transforms.bound_inputs import without_bound
from graphdef.transforms.edit import edit
from graphdef.transforms.extract import extract
from graphdef.transforms.input_shapes.rebuilding import rebuilt
from graphdef.transforms.optimize import optimize
from graphdef.transforms.optimizer import Job, Optimizer
from graphdef.transforms.optimizer_checks import baseline_of
from graphdef.transforms.state import with_state_as_io


class Export(Generic[A]):
    """Call one of `emit`, `emit_verified` and `write`, once."""

    def __init__(self, model: Model, target: Target[A], options: ExportOptions) -> None:
        if resized := rebuilt(model, options.input_shapes or {}):
            model, options = resized, replace(options, input_shapes=None)
        if options.input_shapes or options.state_as_io:
            model, options = _edited(model, options)
        choice = Choice(options.signature, options.inputs, options.outputs)
        passes = pipeline.choose(None, (), ["strip-training"] * options.strip_training, exact=False)
        self._optimizer = Optimizer(Job(model, choice, options.bind or {}, passes, is_bounded=False))
        self._target, self._options = target, options

    def emit(self) -> A:
        graph, ends, _ = self._prepared = prepare(self._optimizer, self._target.name)
        if self._target.fusions:
            names = ends.names()["outputs"]
            apply_rules(graph, self._target.fusions, protected=names.values())
            ends.outputs.update({key: graph.tensor(name) for key, name in names.items()})
        return self._target.emit(graph, ends)

    def emit_verified(self) -> tuple[A, Verdict]:
        artifact = self.emit()
        return artifact, self._verify(artifact.runner())

    def write(self, path: Path, overwrite: bool) -> tuple[A, Verdict]:
        with self._early_baseline() as baseline:
            artifact = self.emit()
            for sibling in (siblings := artifact.siblings(path)):
                files.check_destination(sibling, overwrite)
            with files.staged(path, overwrite, has_siblings=bool(siblings)) as draft, ThreadPoolExecutor(1) as pool:
                artifact.write(draft.path)
                flushing = pool.submit(files.flush, draft.path)  # the disk works while the result is checked
                verdict = self._verify(artifact.runner(draft.path), baseline())
                flushing.result()
        return artifact, verdict

    def _early_baseline(self) -> AbstractContextManager[Callable[[], Baseline | None]]:
        """With inputs to be made up, the original can run before anything else is known."""
        options, optimizer = self._options, self._optimizer
        if options.ahead is None or options.strip_training or not options.verify or options.feeds is not None:
            return nullcontext(lambda: None)
        return options.ahead(lambda: baseline_of(optimizer, optimizer.result(), None))

    def _verify(self, runner: Traceable, early: Baseline | None = None) -> Verdict:
        """The target's runtime must give what ours makes of the original."""
        options, target = self._options, self._target
        if not options.verify:
            return Verdict(reason="verification was turned off")

        def against(baseline: Baseline) -> Verdict:
            return baseline.compare(_Typed(runner, self._prepared.ends.inputs), False, target.tolerance)

        verdict = against(early) if early and (early.cases or early.note) else None
        if verdict is None or verdict.mismatch:  # to judge a mismatch, the original must be at hand
            verdict = against(baseline := baseline_of(self._optimizer, self._prepared.optimized, options.feeds))
            if verdict.mismatch:
                fault = f"{verdict.mismatch}{where_they_part(baseline, runner, verdict)}"
                raise VerificationError(f"The {target.name} model does not give the original's results: {fault}")
        if not verdict.is_verified:
            warnings.warn(f"The {target.name} model is unverified: {verdict.reason}", GraphWarning, stacklevel=4)
        return verdict


def _edited(model: Model, options: ExportOptions) -> tuple[Model, ExportOptions]:
    """The computation is cut out first, so that the rest of the model cannot stand in the way of a proof."""
    choice, feeds = (
        Choice(options.signature, options.inputs, options.outputs),
        without_bound(options.feeds, options.bind),
    )
    if options.state_as_io:
        model = with_state_as_io(model, choice, options.bind, options.verify)
    else:
        model = extract(model, **choice._asdict(), bind=options.bind)
    if options.input_shapes and options.strip_training:  # the examples of a random model cannot be compared
        model = optimize(model, passes=["strip-training", "prune"], verify=False)
    if options.input_shapes:
        shapes = {str(getattr(name, "name", name)): shape for name, shape in options.input_shapes.items()}
        model = edit(model, input_shapes=shapes, verify=options.verify, feeds=feeds)
    return model, replace(options, signature=None, inputs=None, outputs=None, bind=None, feeds=feeds)


@dataclass
class _Typed:
    """Another runtime takes just its inputs, and only in their own types."""

    runner: Runner
    inputs: Mapping[str, Output]

    def run(self, feeds: Mapping[str, Any], effects: EffectLog | None = None) -> dict[str, Any]:
        return self.runner.run({key: as_fed(tensor, feeds[key], UNKNOWN) for key, tensor in self.inputs.items()})
