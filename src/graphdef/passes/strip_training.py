"""Remove what only training and debugging need: dropout, noise, checks, prints and gradient markers.

keep = GreaterEqual(RandomUniform(), 0.2)
y = SelectV2(keep, Mul(x, 1.25), 0)          ->    y = Identity(x)
"""

from __future__ import annotations

import math
from typing import Any

from graphdef.ir.custom_gradients import drop_overrides
from graphdef.ir.function import passed_on
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rewrite.driver import run_rules
from graphdef.rewrite.patch import Patch
from graphdef.rewrite.patterns import const, one_of, op, rule
from graphdef.rewrite.workspace import Workspace

_ADD = ("Add", "AddV2")
_ONE, _ZERO = const(where=lambda c: c.size == 1 and c == 1), const(where=lambda c: c.size == 1 and c == 0)
_DRAW = op(("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"))
_STRETCHED = one_of(op("Mul", _DRAW, one_of(_ONE, op("Sub", _ONE, _ZERO))), _DRAW)
_UNIFORM = one_of(op(_ADD, _STRETCHED, _ZERO), _STRETCHED)
_KEPT = op(("GreaterEqual", "Greater"), _UNIFORM, "rate")
_SCALED = one_of(op(("RealDiv", "Div"), "x", "keep"), op("Mul", "x", "scale"))


def _number(patch: Patch, tensor: Output | None) -> float | None:
    value = None if tensor is None else patch.fact(tensor).value
    return None if value is None or value.size != 1 else float(value.item())


def _is_complement(patch: Patch, keep: Output, rate: Output) -> bool:
    """Whether `keep` is 1 - `rate`, by its value or by how it is computed."""
    kept, dropped = _number(patch, keep), _number(patch, rate)
    if kept is not None and dropped is not None:
        return math.isclose(kept, 1 - dropped, rel_tol=1e-3)
    pairs = ((keep.node, rate), (rate.node, keep))
    return any(n.op == "Sub" and _number(patch, n.inputs[0]) == 1 and n.inputs[1] is other for n, other in pairs)


@rule(
    one_of(
        op("Mul", _SCALED, op("Cast", _KEPT)),
        op(("Select", "SelectV2"), _KEPT, _SCALED, one_of(_ZERO, op("ZerosLike"))),
    )
)
def dropout(patch: Patch, x: Output, rate: Output, keep: Any = None, scale: Any = None) -> Output | None:
    """Only a mask whose scale makes up for what it drops has `x` as its mean."""
    if scale is not None:
        factor, dropped = _number(patch, scale), _number(patch, rate)
        if factor is not None and dropped is not None:
            return x if math.isclose(factor * (1 - dropped), 1, rel_tol=1e-3) else None
        if scale.node.op != "RealDiv" or _number(patch, scale.node.inputs[0]) != 1:
            return None
        keep = scale.node.inputs[1]
    return x if _is_complement(patch, keep, rate) else None


@rule(op("Mul", op(("RealDiv", "Div"), "x", "keep"), op("Floor", op(_ADD, "keep", _UNIFORM))))
def dropout_by_floor(patch: Patch, x: Output, keep: Output) -> Output:
    return x


@rule(one_of(dropout.pattern, dropout_by_floor.pattern))
def idle_dropout(patch: Patch, x: Output, rate: Any = None, keep: Any = None, scale: Any = None) -> Output | None:
    """One that drops nothing changes no bit, unless it compares with `>`: a draw may be 0."""
    if any(node.op == "Greater" for node in patch._matched) or (rate is not None and _number(patch, rate) != 0):
        return None
    (draw,) = (node for node in patch._matched if "RandomUniform" in node.op)
    sizes = draw.inputs[0].node  # a mask of another shape could broadcast `x`
    are_scalars = all(patch.shape(tensor).rank == 0 for tensor in (rate, keep, scale) if tensor is not None)
    are_scalars &= all(patch.shape(node.output()).rank == 0 for node in patch._matched if node.op == "Const")
    is_like_x = are_scalars and sizes.op == "Shape" and passed_on(sizes.inputs[0]) is passed_on(x)
    keeps_shape = is_like_x or (patch.shape(x).is_fully_defined and patch.shape(x) == patch.shape(patch.node.output()))
    return x if keeps_shape and _number(patch, scale if keep is None else keep) == 1 else None


_NORMAL = op(("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"))
_SPREAD = op("Mul", _NORMAL, "deviation")


@rule(one_of(op(_ADD, "x", one_of(op(_ADD, _SPREAD, _ZERO), _SPREAD)), op("Mul", "x", op(_ADD, _SPREAD, _ONE))))
def gaussian_noise(patch: Patch, x: Output, deviation: Output) -> Output | None:
    """Of a fixed size, and around the neutral element."""
    is_fixed = _number(patch, deviation) is not None and patch.fact(x).value is None
    return x if is_fixed and patch.shape(x).rank == patch.shape(patch.node.output()).rank else None


_SATURATION = const(where=lambda c: c.size == 1 and math.isclose(c.item(), -1.7581, rel_tol=1e-2))  # of SELU


@rule(op(_ADD, op("Mul", const(), op(_ADD, op("Mul", "x", op("Cast", _KEPT)), op("Mul", _SATURATION, "_"))), const()))
def alpha_dropout(patch: Patch, x: Output, rate: Output) -> Output:
    return x


@rule(op(("CheckNumerics", "CheckNumericsV2", "Print", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3")))
def debugging(patch: Patch) -> Output:
    return patch.node.inputs[0]


def strip_training(space: Workspace) -> int:
    """Returns how many dropouts and noises it removed."""
    drop_overrides(space.graph)
    fired = run_rules(space, [dropout, dropout_by_floor, alpha_dropout, gaussian_noise, debugging])
    for node in space.graph.select(op=("Assert", "PrintV2")):
        _silence(space, node)
    space.forget()
    return fired.total() - fired[debugging.name]


def _silence(space: Workspace, check: Node) -> None:
    """It becomes a NoOp that runs when the check would have, since others may depend on that."""
    anchors = [space.anchor(tensor) for tensor in check.inputs]
    space.graph.redefine(check, "NoOp")
    for anchor in anchors:
        space.graph.add_control_edge(anchor, check)
