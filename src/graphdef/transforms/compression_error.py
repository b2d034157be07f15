"""What storing weights in fewer bits has done to a model's results."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter

import numpy as np

from graphdef.comparison.tolerance import differences, is_inexact, magnitudes, scale_of
from graphdef.comparison.verification import Baseline
from graphdef.errors import GraphWarning, VerificationError, quoted
from graphdef.session.runner import Runner
from graphdef.shapes import Shape
from graphdef.tensors import Array

_RUINED = 0.25
"""The share of a float output's size, or of the elements of any other output, that may not change."""
_ENOUGH_LABELS, _MAX_MORE_RUNS = 64, 32


def measure_compression(baseline: Baseline, runner: Runner) -> float | None:
    """The largest change of an output, or None if there is nothing to compare. A ruined model is refused."""
    if not baseline.cases:
        return None
    largest, changed, total = 0.0, Counter[str](), Counter[str]()
    for number, (given, wanted) in enumerate(itertools.chain(baseline.cases, baseline.more_cases(_MAX_MORE_RUNS)), 1):
        got = runner.run(given)
        for key, expected in wanted.values.items():
            if not isinstance(expected, np.ndarray):
                continue
            if got[key].shape != expected.shape:
                raise _ruined(key, f"has the shape {Shape(got[key].shape)}, and had {Shape(expected.shape)}")
            errors = differences(got[key], expected)
            largest = max(largest, float(errors.max(initial=0)))
            if is_inexact(expected):
                _check_floats(key, errors, magnitudes(expected))
            else:
                changed[key] += int(np.count_nonzero(errors))
                total[key] += errors.size
        # One label of two may be a near tie. More of them tell.
        if number >= len(baseline.cases) and all(total[key] >= _ENOUGH_LABELS for key in +changed):
            break
    for key in +changed:
        share = f"changes in {changed[key]:,} of {total[key]:,} elements"
        if changed[key] > _RUINED * total[key]:
            raise _ruined(key, share)
        warnings.warn(f"With the weights in fewer bits, output {quoted(key)} {share}", GraphWarning, 3)
    return largest


def _check_floats(key: str, errors: Array, sizes: Array) -> None:
    if np.isinf(errors).any():
        raise _ruined(key, f"changes in NaN or infinity at {int(np.isinf(errors).sum()):,} of {errors.size:,} elements")
    for part in (sizes >= 0, sizes <= scale_of(sizes)):  # all, and those that the largest would hide
        error, size = float(np.linalg.norm(errors[part])), float(np.linalg.norm(sizes[part]))
        if error > _RUINED * size and errors[part].max() > 0.01 * scale_of(sizes):
            raise _ruined(key, f"is off by {errors[part].max():.3g}, among values up to {sizes[part].max():.3g}")


def _ruined(key: str, how: str) -> VerificationError:
    return VerificationError(f"Fewer bits for the weights would ruin this model: output {quoted(key)} {how}")
