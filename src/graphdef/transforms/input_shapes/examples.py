"""What the original gives for each example of a batch, and whether an edited model gives the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdef.comparison.sample_inputs import NoSample, another_draw
from graphdef.comparison.tolerance import Tolerance, differences, is_inexact, magnitudes
from graphdef.comparison.verification import Arrays
from graphdef.errors import quoted
from graphdef.session.runner import Runner
from graphdef.tensors import Array
from graphdef.transforms.input_shapes.resizing import UnprovenError

_COUNT = 4
_TOLERANCE = Tolerance()

Layout = int | None
"""The axis along which an output has the examples' results, one after the other. None is a new first axis."""


@dataclass
class Examples:
    original: Runner
    size: int
    """Of the original's batch."""
    shared: Arrays
    """The inputs that have no examples."""
    rows: dict[str, Array]
    """The others, with a few different examples each."""

    @classmethod
    def like(
        cls, original: Runner, size: int, feeds: Arrays, batched: Sequence[str], given: Mapping[str, Any]
    ) -> Examples:
        """`feeds` fit the original. Examples are taken from those `given`, if these fit, and otherwise drawn."""
        rows = {}
        for index, key in enumerate(batched):
            first = np.asarray(feeds[key])
            if key in given and np.shape(given[key])[1:] == first.shape[1:] and len(given[key]) > 1:
                rows[key] = np.asarray(given[key])[np.arange(_COUNT) % len(given[key])]
            else:
                rows[key] = another_draw({key: first[[0] * _COUNT]}, index + 1)[key]
                if first.dtype.kind == "f":  # noise of one kind has the same statistics in each example
                    rows[key] *= np.linspace(1, 0.25, _COUNT, dtype=first.dtype).reshape(-1, *[1] * (first.ndim - 1))
        return cls(original, size, {key: value for key, value in feeds.items() if key not in rows}, rows)

    def __post_init__(self) -> None:
        self._whole = [self.original.run(self.batch([index] * self.size)) for index in range(_COUNT)]
        again = self.original.run(self.batch([0] * self.size))
        if not all(_agree(again[key], value) for key, value in self._whole[0].items()):
            raise NoSample("its results are random")

    def batch(self, order: Sequence[int]) -> Arrays:
        return self.shared | {key: rows[list(order)] for key, rows in self.rows.items()}

    def shape(self, key: str) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._whole[0][key].shape
        return shape

    def layouts(self, runner: Runner, count: int) -> dict[str, list[Layout]]:
        """For each output, the ways in which a batch of `count` holds just what its examples give alone."""
        return self._layouts(runner, [(index + index // _COUNT + 1) % _COUNT for index in range(count)])

    def own_layouts(self) -> dict[str, list[Layout]]:
        """Refuses an original whose examples are not independent."""
        found, other = self.layouts(self.original, self.size), self._layouts(self.original, [0] + [3] * (self.size - 1))
        layouts = {key: [layout for layout in found[key] if layout in other[key]] for key in found}
        for key in (key for key in layouts if not layouts[key]):
            raise UnprovenError(
                f"its examples are not independent: {quoted(key)} mixes them, or depends on their order"
            )
        return layouts

    def _layouts(self, runner: Runner, order: list[int]) -> dict[str, list[Layout]]:
        results = runner.run(self.batch(order))
        return {
            key: [layout for layout in (*range(value.ndim), None) if _agree(value, self._expected(key, order, layout))]
            for key, value in results.items()
        }

    def _expected(self, key: str, order: list[int], layout: Layout) -> Array | None:
        parts = [self._whole[index][key] for index in order]
        try:
            if layout is None:
                return np.stack(parts) if self.size == 1 else None
            return np.concatenate([np.split(part, self.size, layout)[0] for part in parts], layout)
        except (ValueError, IndexError):  # it has no such axis, or not of such a size
            return None

    def picks_one(self, key: str, value: Array) -> bool:
        return any(_agree(value, results[key]) for results in self._whole)

    @property
    def are_telling(self) -> bool:
        """Whether their results differ so much that a mix-up would show. Those of a saturated network do not."""
        for key, first in self._whole[0].items():
            others = [results[key] for results in self._whole[1:]]
            if any(other.shape != first.shape for other in others):
                continue
            errors = np.stack([differences(other, first) for other in others])
            if is_inexact(first):
                if not errors.max(initial=0) > 0.02 * magnitudes(first).max(initial=0) + 1e-5:
                    return False
            elif np.count_nonzero(errors) < 8:
                return False
        return True


def _agree(actual: Array, expected: Array | None) -> bool:
    return expected is not None and not _TOLERANCE.measure(actual, expected).fault
