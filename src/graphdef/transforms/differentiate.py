"""Gradients for a whole model, and checking them against finite differences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphdef.autodiff.api import gradients
from graphdef.autodiff.custom import bind_stored_gradients
from graphdef.errors import InvalidArgumentError, listed, quoted
from graphdef.ir.graph import Graph
from graphdef.ir.output import Output
from graphdef.model.model import Model
from graphdef.model.selection import TensorSpec, input_named, select, tensor_names, with_signature
from graphdef.model.signatures import Signature
from graphdef.rewrite.inlining import inline_between
from graphdef.session.computation import opened_up
from graphdef.session.session import Session
from graphdef.transforms.freeze import freeze

SIGNATURE = "gradients"
_MAX_CHECKED_ELEMENTS = 64


def differentiate(
    model: Model, of: TensorSpec, wrt: TensorSpec, *, signature: str | None = None
) -> tuple[Model, dict[str, Output]]:
    """A copy of the model with gradient nodes and a signature for them, and the gradient for each name in `wrt`.

    The names are tensors, keys of the signature, or variables. One that `of` does not depend on is refused.
    """
    model = with_signature(model.copy(), signature, of)
    with model.meta.keeping_results():
        bind_stored_gradients(model.graph)
    model = opened_up(model, signature, wrt, of)
    meta, graph = model.meta, model.graph
    ys = list(select(meta, signature, outputs=of).outputs.values())
    xs = {key: input_named(meta, name, signature) for key, name in tensor_names(wrt).items()}
    with meta.keeping_results():
        inline_between(graph, graph.ancestors(ys), keeps=graph.library.gradients)  # so that nothing is computed twice
        grads = dict(zip(xs, gradients(ys, xs.values())))
    found = {key: grad for key, grad in grads.items() if grad is not None}
    if unconnected := [key for key in grads if key not in found]:
        raise InvalidArgumentError(
            f"There is no gradient for {listed(unconnected)}: {listed(y.name for y in ys)} does not depend on it"
        )
    name = SIGNATURE
    while name in model.signatures:
        name += "_1"
    model.signatures[name] = Signature(select(meta, signature, outputs=found).inputs, dict(found))
    return model, found


def differentiate_and_freeze(
    model: Model, of: TensorSpec, wrt: TensorSpec, signature: str | None = None
) -> tuple[Model, dict[str, Output]]:
    """As `differentiate`, with the variables as constants afterwards."""
    result, grads = differentiate(model, of, wrt, signature=signature)
    # As outputs, all these keep their names and their nodes.
    sources = [input_named(result.meta, name, signature) for name in tensor_names(wrt).values()]
    ys = select(result.meta, signature, outputs=of).outputs.values()
    frozen = freeze(result, outputs=[tensor.name for tensor in (*ys, *sources, *grads.values())])
    return frozen, {key: frozen.graph.tensor(tensor.name) for key, tensor in grads.items()}


def check_gradients(
    y: Output, xs: Output | list[Output], feeds: Mapping[Any, Any] | None = None, *, step: float | None = None
) -> float:
    """The largest difference between the gradients of `y` and central finite differences, at `feeds`.

    It is relative where a gradient is larger than 1. Each x is fed or computed; up to 64 of its elements are tried.
    Use float64 where you can: float32 leaves errors near 1e-3. The graph is not changed.
    """
    graph: Graph = y.graph.copy()
    y, sources = graph.tensor(y.name), [graph.tensor(x.name) for x in ([xs] if isinstance(xs, Output) else xs)]
    session, random = Session(graph), np.random.default_rng(0)
    given = {graph.tensor(getattr(key, "name", key)): value for key, value in (feeds or {}).items()}
    result, *values = session.run([y, *sources], given)
    for tensor in (y, *sources):
        if not tensor.dtype.is_floating:
            raise InvalidArgumentError(f"Only floats can be checked, and {quoted(tensor.name)} is {tensor.dtype}")
    weights = random.uniform(0.5, 1.5, result.shape).astype(result.dtype)
    grads = gradients([y], sources, [weights])

    largest = 0.0
    for x, value, grad in zip(sources, values, grads):
        claimed = np.zeros_like(value) if grad is None else session.run(grad, given)
        if claimed.shape != value.shape:
            return float("inf")
        distance = step or (1e-6 if value.dtype == np.float64 else 1e-2)
        for position in random.permutation(value.size)[:_MAX_CHECKED_ELEMENTS]:
            above, below = value.copy(), value.copy()
            above.flat[position] += distance
            below.flat[position] -= distance
            high, low = (session.run(y, given | {x: moved}).astype(np.float64) for moved in (above, below))
            slope = np.sum((high - low) * weights) / (float(above.flat[position]) - float(below.flat[position]))
            largest = float(np.maximum(largest, abs(slope - claimed.flat[position]) / max(1.0, abs(slope))))
    return largest
