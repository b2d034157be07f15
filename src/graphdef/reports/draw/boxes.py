"""Turning a scene into boxes and arrows: name scopes collapse, and weights become lines of text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from graphdef.errors import GraphError, counted
from graphdef.inference.engine import Facts, Inferrer
from graphdef.ir import kinds
from graphdef.ir.function import called_by
from graphdef.ir.names import CONTROL_SLOT, parse_input
from graphdef.ir.node import Node
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.protos import dangling_inputs
from graphdef.model.constant_weights import constant_spec
from graphdef.reports.draw.scene import Scene
from graphdef.shapes import UNKNOWN, Shape

Kind = Literal["op", "weighted", "scope", "input", "output", "focus", "missing"]
Scope = tuple[str, ...]

_TOO_FEW_BOXES = 16
_COMFORTABLE_BOXES = 45
_CROWDED_BOXES = 90
_TOLERABLE_BOXES = 250
_MAX_SEPARATE_INPUTS = 24
_MAX_LINES = 5
_MAX_DEPTH = 32
_INPUT_OPS = kinds.PLACEHOLDER | {"PlaceholderWithDefault", kinds.ARGUMENT}
_DULL_OPS = kinds.CONTROL_FLOW | {"Identity", "NoOp", "Const", "Shape", "Pack", "StridedSlice", "Cast"}


@dataclass
class Box:
    kind: Kind
    title: str
    lines: list[str] = field(default_factory=list)


@dataclass
class Picture:
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], dict[tuple[str, int], str]] = field(default_factory=dict)
    """Between two boxes, each tensor and its shape. An arrow with no tensor is a control edge."""
    caption: str = ""

    @property
    def size(self) -> int:
        return len(self.boxes) + len(self.arrows)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    def connect(self, start: int, end: int, tensor: tuple[str, int], shape: Shape = UNKNOWN) -> None:
        tensors = self.arrows.setdefault((start, end), {})
        if tensor[1] != CONTROL_SLOT:
            tensors[tensor] = "" if shape.dims is None else str(shape) if shape.dims else "scalar"


def arrange(scene: Scene, depth: int | None = None) -> Picture:
    facts, picture = Inferrer().infer(scene.graph), Picture()
    inputs = [node for node in scene.nodes if node.op in _INPUT_OPS]
    apart = {scene.focus, *(inputs if len(inputs) <= _MAX_SEPARATE_INPUTS else ())}
    inner = [node for node in scene.nodes if node not in apart]
    groups = _fitting_scopes(inner) if depth is None else _split(inner, depth)
    shared = _shared_scope(groups)
    picture.caption = f"in {shared}" if shared else ""

    boxes = [([node], _node_box(scene, facts, node, node.name)) for node in scene.nodes if node in apart]
    for scope, nodes in groups.items():
        if len(nodes) == 1:
            boxes.append((nodes, _node_box(scene, facts, nodes[0], nodes[0].name.removeprefix(shared))))
        else:
            boxes.append((nodes, _scope_box(scene, facts, nodes, "/".join(scope).removeprefix(shared))))
    box_of: dict[Node, int] = {}
    for nodes, box in boxes:
        box_of |= dict.fromkeys(nodes, picture.add(box))
    _connect(scene, facts, picture, box_of)
    return picture


def _split(nodes: list[Node], depth: int) -> dict[Scope, list[Node]]:
    groups: dict[Scope, list[Node]] = {}
    for node in nodes:
        groups.setdefault(tuple(node.name.split("/", depth)[:depth]), []).append(node)
    return groups


def _fitting_scopes(nodes: list[Node]) -> dict[Scope, list[Node]]:
    """Open scopes a level at a time, so that like layers look alike. One that hides most of the model opens alone."""
    groups = _split(nodes, 1)
    for _ in range(_MAX_DEPTH):
        parts = {scope: _split(members, len(scope) + 1) for scope, members in groups.items()}
        says_little = len(groups) < _TOO_FEW_BOXES
        if sum(map(len, parts.values())) > (_CROWDED_BOXES if says_little else _COMFORTABLE_BOXES):
            largest = max(groups, key=lambda scope: len(groups[scope]))
            hides_most = 2 * len(groups[largest]) > len(nodes)
            room = (_TOLERABLE_BOXES if says_little else _COMFORTABLE_BOXES) - len(groups)
            if not hides_most or len(parts[largest]) > room:
                break
            parts = {scope: parts[scope] if scope == largest else {scope: groups[scope]} for scope in groups}
        opened = [members for part in parts.values() for members in part.values()]
        groups = {_common([tuple(node.name.split("/")) for node in members]): members for members in opened}
    return groups


def _common(paths: list[Scope]) -> Scope:
    first, last = min(paths, default=()), max(paths, default=())
    return first[: next((index for index, (a, b) in enumerate(zip(first, last)) if a != b), len(first))]


def _shared_scope(groups: dict[Scope, list[Node]]) -> str:
    """The outer scope of every box, which the caption says once."""
    return "".join(f"{part}/" for part in _common([scope[:-1] for scope in groups])) if len(groups) > 1 else ""


def _weights(scene: Scene, facts: Facts, nodes: list[Node]) -> dict[Node, Shape]:
    weights = {}
    for node in nodes:
        for source, index in scene.sources(node):
            holder = scene.stored.get(source)
            if holder is None or index == CONTROL_SLOT:
                continue
            if spec := constant_spec(holder):
                weights[holder] = spec.shape
            elif holder.op != "Const":
                weights[holder] = _variable_shape(holder) if holder.op in kinds.VARIABLE else _shape(facts, source, 0)
    return weights


def _weight_name(node: Node) -> str:
    """Freezing a TensorFlow 2 model names each weight after the op that reads it, with a suffix."""
    return node.name.removesuffix("/resource").removesuffix("/ReadVariableOp").rpartition("/")[2]


def _variable_shape(node: Node) -> Shape:
    try:
        return declared_shape(node)
    except GraphError:
        return UNKNOWN


def _shape(facts: Facts, node: Node, index: int) -> Shape:
    return facts.of(node.output(index)).shape if 0 <= index < node.num_outputs else UNKNOWN


def _node_box(scene: Scene, facts: Facts, node: Node, name: str) -> Box:
    weights = _weights(scene, facts, [node])
    lines = [f"{_weight_name(holder)} {shape}" for holder, shape in weights.items()]
    lines += [f"@{name}" for name in sorted(called_by([node]) - {node.op}) if name in scene.graph.library]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = [f"and {len(lines) - _MAX_LINES + 1:,} more"]
    if node is not scene.focus and (node.op in _INPUT_OPS or node.op == kinds.RESULT):
        dtype = [tensor.dtype.name for tensor in node.outputs[:1] if tensor.dtype.is_known]
        return Box("output" if node.op == kinds.RESULT else "input", name, dtype + lines)
    kind: Kind = "focus" if node is scene.focus else "weighted" if weights else "op"
    return Box(kind, node.op, [name, *lines] if name != node.op else lines)


def _scope_box(scene: Scene, facts: Facts, nodes: list[Node], name: str) -> Box:
    ops = Counter(node.op for node in nodes)
    with_weights = {node.op for node in nodes if _weights(scene, facts, [node])}
    telling = sorted(ops, key=lambda op: (op not in with_weights, op in _DULL_OPS))[:3]
    parameters = sum(shape.num_elements or 0 for shape in _weights(scene, facts, nodes).values())
    size = counted(len(nodes), "op") + (f", {counted(parameters, 'parameter')}" if parameters else "")
    names = ", ".join([op for op in ops if op in telling] + ["…"] * (len(ops) > len(telling)))
    return Box("scope", f"{name}/", [names, size])


def _connect(scene: Scene, facts: Facts, picture: Picture, box_of: dict[Node, int]) -> None:
    missing: dict[str, int] = {}

    def connect_missing(name: str, index: int, end: int) -> None:
        if name not in missing:
            missing[name] = picture.add(Box("missing", name, ["missing"]))
        picture.connect(missing[name], end, (name, index))

    for node, end in box_of.items():
        for source, index in scene.sources(node):
            start = box_of.get(source)
            if start is not None and (start != end or source is node):
                picture.connect(start, end, (source.name, index), _shape(facts, source, index))
        for text in dangling_inputs(node):
            connect_missing(*parse_input(text), end)
    for key, (name, index) in scene.outputs.items():
        if name not in scene.graph:
            connect_missing(name, index, picture.add(Box("output", key)))
            continue
        source, index = scene.origin(scene.graph[name], index)
        if source in box_of:
            end = picture.add(Box("output", key))
            picture.connect(box_of[source], end, (source.name, index), _shape(facts, source, index))
