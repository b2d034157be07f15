"""The computations that an edit of some inputs reaches, by names, which hold in a copy of the model too."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from graphdef.comparison.sample_inputs import NoSample, candidate_feeds
from graphdef.comparison.tracing import ModelRunner
from graphdef.comparison.verification import Arrays
from graphdef.errors import GraphError, UnsupportedError, option
from graphdef.ir.effects import Effects
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.model.model import Model
from graphdef.model.selection import select
from graphdef.model.signatures import Signature
from graphdef.runtime.steps import TimeLimitError


@dataclass(frozen=True)
class Computation:
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Only those that the edit reaches."""

    def ends(self, model: Model) -> Signature:
        inputs, outputs = ({k: model.graph.tensor(n) for k, n in side.items()} for side in (self.inputs, self.outputs))
        return Signature(inputs, outputs)

    def runner(self, model: Model) -> ModelRunner:
        return ModelRunner(model, self.ends(model))

    def is_random(self, model: Model) -> bool:
        return Effect.RANDOM in Effects(model.graph.library).of_all(
            model.graph.ancestors(self.ends(model).outputs.values())
        )

    def own(self, feeds: Mapping[str, Any]) -> Arrays:
        """Those of the user's feeds that are for it, by its keys."""
        aliases = {key: (key, name, name.removesuffix(":0")) for key, name in self.inputs.items()}
        return {key: feeds[alias] for key in aliases for alias in aliases[key] if alias in feeds}

    def sample(self, model: Model, feeds: Mapping[str, Any]) -> tuple[Arrays, Arrays]:
        """Inputs on which it runs, the user's if they will do, and its results. Raises NoSample, with the reason."""
        reason, runner = "no inputs could be made for it", self.runner(model)
        try:
            for made_up in candidate_feeds(model, runner.ends):
                for candidate in [made_up | given, made_up] if (given := self.own(feeds)) else [made_up]:
                    try:
                        return candidate, runner.run(candidate)
                    except (UnsupportedError, TimeLimitError):
                        raise
                    except GraphError as error:
                        reason = f"generated inputs do not fit it ({error}); give some with {option('feeds')}"
        except (UnsupportedError, TimeLimitError) as error:
            reason = str(error).removeprefix("Cannot run: ")
        raise NoSample(reason)


def computations_after(model: Model, inputs: Collection[Output]) -> list[Computation]:
    """One for each signature that is reached, or with no signatures, the likely one."""
    reached, found = set(model.graph.descendants(inputs, follow=lambda edge: not edge.is_control)), []
    for name in list[str | None](model.signatures) or [None]:
        ends = select(model.meta, name)
        outputs = {key: tensor.name for key, tensor in ends.outputs.items() if tensor.node in reached}
        if outputs and (computation := Computation(ends.names()["inputs"], outputs)) not in found:
            found.append(computation)
    return found
