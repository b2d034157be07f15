"""Remove the seed state of Keras 3's random layers, and its augmentation layers, which give their input in inference.

seed = ReadVariableOp(state)
AssignVariableOp(state, seed + [0, 1])    ->    y = Identity(x)
y = flip/SelectV2(draw(seed), ..., x)

Dropout and noise have their patterns in `strip_training`. Until those have run, a placeholder stands for a seed.
"""

from __future__ import annotations

import re

from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.resources import holds_state, is_seed_state

# A layer that has one of these does more than to vary an image.
_COMPUTES = re.compile(r"(Log)?Softmax|Sigmoid|Tanh|\w*(Relu|Elu)\w*|ArgM(ax|in)|Log|Einsum|\w*Multinomial")


def unseed(graph: Graph) -> list[Node]:
    """Returns the placeholders that stand for the seeds. The graph must have no calls."""
    seeds, layers = [], dict[str, None]()
    for state in filter(is_seed_state, graph.select(op="VarHandleOp")):
        users = state.output().consumers
        if all(user.op in ("ReadVariableOp", "AssignVariableOp") for user in users):
            for user in users:
                _drop_waits(user)
                if user.op == "AssignVariableOp":
                    layers[user.name.rpartition("/")[0]] = None
                    graph.redefine(user, "NoOp")
                else:
                    graph.redefine(
                        user, "Placeholder", attrs={"dtype": user.attrs["dtype"], "shape": declared_shape(state)}
                    )
                    seeds.append(user)
    facts = Inferrer(uses_hints=False).infer(graph) if layers else None
    for scope in filter(None, layers):
        assert facts is not None
        _bypass_augmentation([node for node in graph.op_nodes() if node.name.startswith(f"{scope}/")], facts)
    return seeds


def _drop_waits(node: Node) -> None:
    """Those who waited for it wait for what it did."""
    for edge in node.out_edges:
        if edge.is_control and edge.dst.is_op:
            node.graph.remove_edge(edge)
            for source in node.control_inputs:
                node.graph.add_control_edge(source, edge.dst)
    for edge in node.in_edges:
        if edge.is_control:
            node.graph.remove_edge(edge)


def _bypass_augmentation(nodes: list[Node], facts: Facts) -> None:
    """If these nodes take images and nothing else, and give images that uniform draws have varied."""
    members, graph = set(nodes), facts.graph
    draws = [node for node in nodes if "RandomUniform" in node.op]
    if not draws or any("/stateless_dropout/" in node.name for node in draws):
        return
    taken = {t for node in nodes for t in node.inputs if t.node not in members and t.node.op != "Const"}
    given = [t for node in nodes for t in node.outputs if not members.issuperset(t.consumers)]
    if len(taken) != 1 or len(given) != 1 or any(_COMPUTES.fullmatch(node.op) for node in nodes):
        return
    (x,), (y,) = taken, given
    if holds_state(x.node) or facts.of(x).rank not in (3, 4) or (plain := _centred(x, y, facts)) is None:
        return
    if plain.dtype is not y.dtype:
        plain = graph.add_op("Cast", [plain], attrs={"DstT": y.dtype}).output()
    y.replace_uses(plain)
    for node in nodes:  # its checks go too
        _drop_waits(node)
    facts.catch_up()


def _centred(x: Output, y: Output, facts: Facts) -> Output | None:
    """The image, or for a random crop its middle."""
    whole, part = facts.of(x).shape, facts.of(y).shape
    if whole.is_compatible_with(part):
        return x
    pairs = list(zip(whole, part)) if whole.rank == part.rank else []
    if not pairs or any(old != new and not (old and new and new < old) for old, new in pairs):
        return None
    begin = [((old or 0) - (new or 0)) // 2 for old, new in pairs]
    return x.graph.add_op("Slice", [x, begin, [-1 if old == new else new for old, new in pairs]]).output()
