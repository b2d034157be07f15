"""Another batch size: by patching constants if runs bear that out, and otherwise by a loop over the batch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from graphdef.comparison.sample_inputs import NoSample
from graphdef.errors import GraphError, GraphWarning, quoted
from graphdef.inference.engine import Inferrer
from graphdef.ir.effects import changes_state
from graphdef.ir.graph import Graph
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.model.model import Model
from graphdef.shapes import Shape
from graphdef.transforms.input_shapes import baked_sizes
from graphdef.transforms.input_shapes.computations import Computation, computations_after
from graphdef.transforms.input_shapes.examples import Examples, Layout
from graphdef.transforms.input_shapes.guessing import patch_by_guessing
from graphdef.transforms.input_shapes.mapping import map_over_batch, take_over
from graphdef.transforms.input_shapes.recorded import refuse_misfits
from graphdef.transforms.input_shapes.resizing import UnprovenError

Patch = Callable[[Graph, Mapping[Output, Shape]], object]


class BatchEdit:
    """Of some inputs that have one batch size now, and are to have another."""

    def __init__(self, model: Model, batched: list[Output], count: int | None, feeds: Mapping[str, Any]) -> None:
        self._model, self._original, self._feeds = model, model.copy(), feeds
        self._shapes = {tensor.name: [count] + declared_shape(tensor.node)[1:] for tensor in batched}
        self._size, self._count = declared_shape(batched[0].node)[0] or 1, count
        self._computations = computations_after(model, batched)
        self._examples: list[Examples | None] = []
        self._why_not_run: str | None = None

    def apply(self) -> None:
        self._judge_the_rest()
        self._examples = list(map(self._examples_of, self._computations))
        own = [examples.own_layouts() if examples and self._size > 1 else {} for examples in self._examples]
        is_telling = all(examples and examples.are_telling and not _has_flags(examples) for examples in self._examples)
        derived, guessed = self._patched(baked_sizes.resize), None
        if derived and self._gives_each_example_its_own(derived) and not (self._why_not_run and self._size == 1):
            self._patch(self._model, baked_sizes.resize)
            if self._why_not_run:
                warnings.warn(f"The new batch size was not tried in a run: {self._why_not_run}", GraphWarning, 4)
        elif (guessed := self._patched(_guess)) and is_telling and self._gives_each_example_its_own(guessed):
            self._patch(self._model, _guess)
        else:
            self._loop(own, guessed)

    def _judge_the_rest(self) -> None:
        """No run tells of the nodes that no output needs, such as those of training."""
        graph = self._original.graph.copy()
        inputs = {graph.tensor(name): shape for name, shape in self._shapes.items()}
        served = graph.ancestors([graph.tensor(name) for each in self._computations for name in each.outputs.values()])
        if rest := set(graph.descendants(inputs)).difference(served, (tensor.node for tensor in inputs)):
            try:
                baked_sizes.resize(graph, inputs, rest)
            except UnprovenError as error:
                raise UnprovenError(f"{error}. No output needs that node, so `extract` would cut it off") from None

    def _examples_of(self, computation: Computation) -> Examples | None:
        original = self._original
        if writer := changes_state(original.graph.ancestors(computation.ends(original).outputs.values())):
            raise UnprovenError(f"its examples are not independent: {writer} carries state from one batch to the next")
        batched = [key for key, name in computation.inputs.items() if name in self._shapes]
        try:
            given = computation.own(self._feeds)
            first = {key: np.asarray(rows)[[0] * self._size] for key, rows in given.items() if key in batched}
            feeds, _ = computation.sample(original, given | first)
            return Examples.like(computation.runner(original), self._size, feeds, batched, given)
        except (NoSample, GraphError) as error:
            self._why_not_run = str(error)
            return None

    def _patch(self, model: Model, patch: Patch) -> None:
        patch(model.graph, {model.graph.tensor(name): shape for name, shape in self._shapes.items()})

    def _patched(self, patch: Patch) -> Model | None:
        try:
            self._patch(copy := self._original.copy(), patch)
        except GraphError:
            return None
        return copy

    @property
    def _counts(self) -> list[int]:
        """An unknown size is tried at a small one, and at one that is prime to the old."""
        return [self._count] if self._count is not None else [3 if self._size == 1 else 1, 7 if self._size % 7 else 5]

    def _gives_each_example_its_own(self, model: Model) -> bool:
        runs = zip(self._computations, self._examples)
        try:
            return all(
                all(examples.layouts(computation.runner(model), count).values())
                for computation, examples in runs
                if examples
                for count in self._counts
            )
        except GraphError:
            return False

    def _loop(self, own: list[dict[str, list[Layout]]], guessed: Model | None) -> None:
        if self._size > 1 and self._why_not_run:
            raise UnprovenError(f"it cannot be told whether its examples are independent: {self._why_not_run}")
        graph, results = self._model.graph, dict[Output, Output]()
        batched = list(map(graph.tensor, self._shapes))
        for computation, examples, known in zip(self._computations, self._examples, own):
            found = {key: each[0] for key, each in known.items()} or self._likely_layouts(
                computation, examples, guessed
            )
            layouts = {graph.tensor(name): found[key] for key, name in computation.outputs.items()}
            if layouts := {tensor: layout for tensor, layout in layouts.items() if tensor not in (*results, *batched)}:
                needed = set(graph.ancestors(layouts))
                results |= map_over_batch([t for t in batched if t.node in needed], layouts, self._count)
        take_over(results)
        old = Inferrer(uses_hints=False).infer(graph)
        for tensor in batched:
            tensor.node.attrs["shape"] = self._shapes[tensor.name]
        refuse_misfits(batched, old)
        if not self._gives_each_example_its_own(self._model):
            raise UnprovenError("even a loop over the batch does not give each example's own results")
        message = f"The model holds its batch size of {self._size} in ways that cannot be changed with certainty"
        warnings.warn(f"{message}, so it now runs in a loop over the batch", GraphWarning, 5)

    def _likely_layouts(
        self, computation: Computation, examples: Examples | None, guessed: Model | None
    ) -> dict[str, Layout]:
        """One example does not show where others would go. The axis that grew in a wrong guess does, or one of 1."""
        facts, layouts, attempt = Inferrer(uses_hints=False).infer(self._original.graph), {}, {}
        if examples and guessed:
            with suppress(GraphError):
                attempt = computation.runner(guessed).run(examples.batch([i % 3 for i in range(self._counts[0])]))
        for key, tensor in computation.ends(self._original).outputs.items():
            shape = Shape(examples.shape(key)) if examples else facts.of(tensor).shape
            grown = [a for a, (was, now) in enumerate(zip(shape, attempt[key].shape)) if was != now] if attempt else []
            axes = grown[:1] + [
                axis for axis, size in enumerate(shape.dims or [None]) if size == 1 or (size, axis) == (None, 0)
            ]
            layouts[key] = axes[0] if axes and shape.rank != 0 else None
            if layouts[key] is None and attempt and examples and not examples.picks_one(key, attempt[key]):
                raise UnprovenError(f"its examples are not independent: {quoted(key)} sums them up")
        return layouts


def _has_flags(examples: Examples) -> bool:
    """Runs take only one side of a flag."""
    return any(np.asarray(value).dtype == bool and np.size(value) == 1 for value in examples.shared.values())


def _guess(graph: Graph, inputs: Mapping[Output, Shape]) -> None:
    if conflicts := patch_by_guessing(graph, inputs):
        raise UnprovenError(conflicts[0].text)
