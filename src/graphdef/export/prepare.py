"""Bringing a computation into the form that every target starts from."""

from __future__ import annotations

from typing import NamedTuple

from graphdef.errors import UnsupportedError, listed
from graphdef.ir import frames
from graphdef.ir.call_graph import check_expansion
from graphdef.ir.custom_gradients import drop_overrides
from graphdef.ir.graph import Graph
from graphdef.model.model import Model
from graphdef.model.signatures import Signature
from graphdef.rewrite.raising import raise_control_flow
from graphdef.transforms.bound_inputs import settle_defaults
from graphdef.transforms.freeze import untie_outputs
from graphdef.transforms.optimizer import Optimizer


class Prepared(NamedTuple):
    graph: Graph
    """Frozen and optimised, with If, Case and While for its control flow."""
    ends: Signature
    optimized: Model
    """A copy from before its control flow was raised."""


def prepare(optimizer: Optimizer, target_name: str) -> Prepared:
    graph, part = optimizer.graph, optimizer.part
    for each in (graph, *optimizer.workspace().bodies()):
        drop_overrides(each)
    untie_outputs(part)
    for _ in optimizer.steps():
        pass
    optimized = optimizer.result()
    part.stop_listening_to(graph)
    settle_defaults(part, always=True)
    if looping := [tensor.name for tensor in part.ends.outputs.values() if frames.gives_into_loop(tensor.node)]:
        raise UnsupportedError(f"{target_name} cannot give a tensor from inside a loop as an output: {listed(looping)}")
    names = part.ends.names()["outputs"]
    raise_control_flow(graph)
    check_expansion(graph, list(graph.op_nodes()))
    ends = Signature(dict(part.ends.inputs), {key: graph.tensor(name) for key, name in names.items()})
    return Prepared(graph, ends, optimized)
