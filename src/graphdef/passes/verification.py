"""Comparing a rewritten model with its original, by running both."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.errors import GraphError, InvalidArgumentError, UnsupportedError, listed, quoted
from graphdef.ir.effects import Effect, Effects
from graphdef.ir.names import parse_input
from graphdef.ir.output import Output
from graphdef.model.model import Model
from graphdef.model.selection import select
from graphdef.passes.sampling import NoSample, candidate_feeds, with_both_sides
from graphdef.runtime.steps import TimeLimitError
from graphdef.session.computation import opened_up
from graphdef.session.feeding import feeds_for
from graphdef.session.session import Session
from graphdef.shapes import Shape
from graphdef.tensors import Array

TIME_LIMIT = 30.0
_RETRIES = 12
_RANDOM = "its results are random"
_NO_FIT = "generated inputs do not fit it"

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    runs: int = 0
    """How many sets of inputs were compared."""
    largest_error: float | None = None
    mismatch: str | None = None
    reason: str | None = None
    """Why nothing was compared, or what the comparison left out."""

    @property
    def is_verified(self) -> bool:
        return self.runs > 0 and self.mismatch is None


@dataclass
class Baseline:
    """Inputs by key, and what the original makes of them."""

    cases: list[tuple[Arrays, Arrays]] = field(default_factory=list)
    note: str | None = None
    draw_again: Callable[[Arrays], Arrays] | None = None
    """Runs the original, if it has random ops."""

    @classmethod
    def of(
        cls, model: Model, choice: Mapping[str, Any], bound: Arrays, result: Model, feeds: Mapping[str, Any] | None
    ) -> Baseline:
        """`result` says which inputs there are, and with which shapes. `bound` are those that it no longer has."""
        model = opened_up(model, choice.get("signature"), choice.get("inputs"), choice.get("outputs"), list(bound))
        original, (ends,) = select(model.meta, **choice), result.signatures.values()
        nodes = model.graph.ancestors(original.outputs.values())
        may_vary = Effect.RANDOM in Effects(model.graph.library).of_all(nodes)

        def draw_again(given: Arrays) -> Arrays:
            by_tensor = feeds_for(model.graph, original, given | bound)
            return dict(Session(model).run(dict(original.outputs), by_tensor, time_limit=TIME_LIMIT))

        def run(given: Arrays) -> Arrays:
            session, by_tensor = Session(model), feeds_for(model.graph, original, given | bound)
            values = session.run(dict(original.outputs), by_tensor, time_limit=TIME_LIMIT)
            if may_vary and _differences(session.run(dict(original.outputs), by_tensor), values)[1]:
                raise NoSample(_RANDOM)
            if not any(map(_is_telling, values.values())):
                raise NoSample("its results are all empty, infinite or NaN")
            return dict(values)

        baseline = cls(draw_again=draw_again if may_vary else None)
        if feeds is not None:
            feeds = _by_key(model, original, feeds)
            _refuse_other_than_inputs(result, feeds)
        try:
            candidates = candidate_feeds(result, ends) if feeds is None else [feeds]
            for candidate in candidates:
                if baseline._try(run, list(with_both_sides(candidate)), is_given=feeds is not None):
                    break
        except (NoSample, UnsupportedError, TimeLimitError) as error:
            baseline.note = str(error).removeprefix("Cannot run: ")
        return baseline

    def _try(self, run: Callable[[Arrays], Arrays], variants: list[Arrays], is_given: bool) -> bool:
        failure = None
        for index, variant in enumerate(variants):
            try:
                self.cases.append((variant, run(variant)))
            except (UnsupportedError, TimeLimitError):
                raise
            except NoSample as error:
                failure = failure or str(error)
            except GraphError as error:
                if is_given and not index:
                    raise
                failure = failure or f"{_NO_FIT} ({error}); give some with --feed"
        if self.cases:
            left_out = f"{len(variants) - len(self.cases)} of {len(variants)} settings of its boolean inputs"
            self.note = failure and f"{left_out} could not be compared: {failure}"
        elif self.note is None or (failure and not failure.startswith(_NO_FIT)):
            self.note = failure
        return bool(self.cases)

    def compare(self, model: Model) -> Verdict:
        (ends,) = model.signatures.values()

        def run(given: Arrays) -> Arrays:
            return dict(
                Session(model).run(dict(ends.outputs), feeds_for(model.graph, ends, given), time_limit=TIME_LIMIT)
            )

        return self.compare_with(run)

    def compare_with(self, run: Callable[[Arrays], Arrays]) -> Verdict:
        if not self.cases:
            return Verdict(reason=self.note or "no inputs could be made for it; give some with --feed")
        largest = 0.0
        for given, wanted in self.cases:
            try:
                error, mismatch = _differences(run(given), wanted)
                if mismatch and self._is_chance(run, given, wanted):
                    return Verdict(reason=_RANDOM)
            except GraphError as failure:
                return Verdict(len(self.cases), mismatch=f"it no longer runs: {failure}")
            largest = max(largest, error)
            if mismatch:
                return Verdict(len(self.cases), largest, mismatch)
        return Verdict(len(self.cases), largest, reason=self.note)

    def _is_chance(self, run: Callable[[Arrays], Arrays], given: Arrays, wanted: Arrays) -> bool:
        """A result with few possible values can repeat itself once, and so pass for a fixed one."""
        return self.draw_again is not None and any(
            _differences(self.draw_again(given), wanted)[1] or not _differences(run(given), wanted)[1]
            for _ in range(_RETRIES)
        )


def _refuse_other_than_inputs(result: Model, feeds: Mapping[str, Any]) -> None:
    """Any other tensor may be gone from the result, or hold something else."""
    (ends,) = result.signatures.values()
    for key in [key for key in feeds if key not in ends.inputs]:
        node = result.graph.find(parse_input(key)[0])
        if node is None or node.op != "PlaceholderWithDefault":
            raise InvalidArgumentError(
                f"Cannot verify with a value for {quoted(key)}: the inputs of the result are {listed(ends.inputs)}"
            )


def _by_key(model: Model, ends: Any, feeds: Mapping[str, Any]) -> Arrays:
    keys: dict[Output, str] = {tensor: key for key, tensor in ends.inputs.items()}
    return {keys.get(tensor, tensor.name): value for tensor, value in feeds_for(model.graph, ends, feeds).items()}


def _is_inexact(array: Array) -> bool:
    dtype = dtypes.as_dtype(array.dtype)
    return dtype.is_floating or dtype.is_complex


def _is_telling(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray) and value.size > 0 and (not _is_inexact(value) or bool(np.isfinite(value).any()))
    )


def _differences(got: Arrays, wanted: Arrays) -> tuple[float, str | None]:
    """The largest absolute error, and the first output that is off by more than rounding explains."""
    largest, mismatch = 0.0, None
    for key, expected in wanted.items():
        actual, fault = got[key], None
        if not isinstance(expected, np.ndarray):
            continue
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            fault = f"is {actual.dtype}{Shape(actual.shape)}, and was {expected.dtype}{Shape(expected.shape)}"
        elif _is_inexact(expected):
            tolerance = 1e-4 if expected.real.itemsize >= 4 else 1e-2
            ours, theirs = (a.astype(np.complex128 if a.dtype.kind == "c" else np.float64) for a in (actual, expected))
            finite = np.isfinite(theirs) & np.isfinite(ours)
            error = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
            scale = float(np.abs(theirs[finite]).max(initial=0))
            largest = max(largest, error)
            if not np.allclose(ours, theirs, 10 * tolerance, tolerance * scale + 1e-7, equal_nan=True):
                fault = (
                    f"is off by {error:.3g}, among values up to {scale:.3g}" if error else "differs in NaN or infinity"
                )
        elif not np.array_equal(actual, expected):
            fault = f"differs in {int(np.sum(actual != expected)):,} of {expected.size:,} elements"
        mismatch = mismatch or (fault and f"output {quoted(key)} {fault}")
    return largest, mismatch
