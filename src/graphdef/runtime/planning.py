"""Planning a run once: which nodes, in which order, in which slots, and when each value is freed."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.ir import frames, kinds
from graphdef.ir.edge import Edge
from graphdef.ir.frames import Frame
from graphdef.ir.graph import Graph
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.problems import refuse_errors
from graphdef.ir.traversal import is_back_edge
from graphdef.ir.validation import node_problems
from graphdef.rules.arguments import Bound
from graphdef.runtime.steps import DEAD, Loop, MergeStep, Slots, Step, run_steps

_HARMLESS = ("unknown-op", "colocation", "device")  # unknown ops are named together with those that lack a kernel


@dataclass(frozen=True)
class Plan:
    """It never changes, so any number of threads can run it at once."""

    steps: list[Step | Loop]
    initial: Slots
    feed_slots: list[int]
    fetch_slots: list[int]

    def run(self, feeds: Sequence[Any]) -> list[Any]:
        slots = self.initial.copy()
        for slot, value in zip(self.feed_slots, feeds):
            slots[slot] = value
        run_steps(self.steps, slots)
        return [slots[slot] for slot in self.fetch_slots]


def nodes_to_run(graph: Graph, feeds: Iterable[Output], wanted: Iterable[Output | Node]) -> list[Node]:
    """In an order in which they can run. As in TensorFlow, a fed node still runs for those that wait for it."""
    fed = {(tensor.node, tensor.index) for tensor in feeds}
    fed |= {(node, CONTROL_SLOT) for node, _ in fed if node.op in kinds.PLACEHOLDER or node.op == kinds.ARGUMENT}
    ends = [(item, CONTROL_SLOT) if isinstance(item, Node) else (item.node, item.index) for item in wanted]
    nodes = graph.ancestors(
        [end[0] for end in ends if end not in fed], follow=lambda e: (e.src, e.src_output) not in fed
    )
    given = {edge for node, slot in fed for edge in node.out_edges if edge.src_output == slot}
    refuse_errors(problem for problem in node_problems(graph, nodes, given=given) if problem.code not in _HARMLESS)
    return graph.topological_order(nodes)


def make_plan(
    order: list[Node],
    feeds: Sequence[Output],
    fetches: Sequence[Output],
    bind: Callable[[Node], Bound],
    frees: bool = True,
) -> Plan:
    planner = _Planner(order, feeds, bind)
    fetch_slots = [planner.fetch(tensor) for tensor in fetches]
    steps = planner.block(None, planner.members[None])
    if frees:
        _free_after_last_use(steps, {*fetch_slots, *planner.lasting})
    return Plan(steps, planner.initial, [planner.slot(t.node, t.index, is_fed=True) for t in feeds], fetch_slots)


class _Planner:
    def __init__(self, order: list[Node], feeds: Sequence[Output], bind: Callable[[Node], Bound]) -> None:
        self.bind = bind
        self.initial: Slots = []
        self.lasting: set[int] = set()
        """The slots that must outlive their last reader in a block, because the block runs again."""
        self._slots: dict[tuple[Node, int, bool], int] = {}
        self._fed = {(tensor.node, tensor.index) for tensor in feeds}
        self._running = set(order)
        self._may_be_dead: set[Node] = set()
        self._fetched: dict[Frame, list[tuple[int, int]]] = {}

        for tensor in feeds:
            if frames.gives_into_loop(tensor.node):
                raise InvalidArgumentError(f"Cannot feed {quoted(tensor.name)}: it is inside a loop")
        given = [edge for tensor in feeds for edge in tensor.node.out_edges if self._is_given(edge)]
        self.frames = frames.map_frames(order, given=given)
        for node, message in self.frames.conflicts:
            raise InvalidArgumentError(f"{node}: {message}")
        frames.check_nesting(self.frames)
        self.members: dict[Frame | None, list[Node]] = {None: [], **{frame: [] for frame in self.frames.frames}}
        self._children: dict[Frame | None, list[Frame]] = {}
        for frame in self.frames.frames:
            self._children.setdefault(frame.parent, []).append(frame)
        for node in order:
            self.members[self.frames.of_node.get(node)].append(node)
            is_source = node.op in kinds.SWITCH or node.op in kinds.ENTER
            if is_source or (self._may_be_dead and any(edge.src in self._may_be_dead for edge in node.in_edges)):
                self._may_be_dead.add(node)

    def _is_given(self, edge: Edge) -> bool:
        return (edge.src, edge.src_output) in self._fed or edge.src not in self._running

    def slot(self, node: Node, index: int, is_fed: bool = False) -> int:
        """A tensor has a second slot where its readers do not see what its node writes: when fed, or across frames."""
        key = node, index, is_fed
        if key not in self._slots:
            self._slots[key] = self._new_slot()
        return self._slots[key]

    def _new_slot(self) -> int:
        self.initial.append(None)
        return len(self.initial) - 1

    def read_slot(self, node: Node, index: int) -> int:
        crosses = node.op in kinds.EXIT or node.op in kinds.NEXT_ITERATION
        return self.slot(node, index, crosses or (node, index) in self._fed)

    def fetch(self, tensor: Output) -> int:
        slot = self.read_slot(tensor.node, tensor.index)
        frame = self.frames.of_outputs(tensor.node)
        while frame:
            outer = self._new_slot()
            self.initial[outer] = DEAD
            self._fetched.setdefault(frame, []).append((slot, outer))
            slot, frame = outer, frame.parent
        return slot

    def block(self, frame: Frame | None, nodes: list[Node]) -> list[Step | Loop]:
        """The steps of one frame, with each frame inside it as one step."""
        inner = self._children.get(frame)
        units: Iterable[Node | Frame] = self._schedule(frame, nodes, inner) if inner else nodes
        steps = (self._loop(unit) if isinstance(unit, Frame) else self._step(unit) for unit in units)
        return [step for step in steps if step is not None]

    def _schedule(self, frame: Frame | None, nodes: list[Node], inner: list[Frame]) -> Iterable[Node | Frame]:
        sorter: graphlib.TopologicalSorter[Node | Frame] = graphlib.TopologicalSorter()
        units: dict[Node, Node | Frame] = {node: node for node in nodes}
        for child in inner:
            units |= {node: child for node in child.nodes if node.op in kinds.ENTER or node.op in kinds.EXIT}
        for node, unit in units.items():
            if isinstance(unit, Node) or node.op in kinds.ENTER:
                edges = (edge for edge in node.in_edges if not is_back_edge(edge) and not self._is_given(edge))
                sorter.add(unit, *(units[edge.src] for edge in edges if edge.src in units))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            name = next(unit.name for unit in error.args[1] if isinstance(unit, Frame))
            raise UnsupportedError(
                f"The loop {quoted(name)} needs its own result; do two loops share that name?"
            ) from None

    def _loop(self, frame: Frame) -> Loop:
        nodes = self.members[frame]
        enters = [step for node in nodes if node.op in kinds.ENTER and (step := self._step(node))]
        loop = Loop(enters)
        loop.body = self.block(frame, [node for node in nodes if node.op not in kinds.ENTER])
        for step in enters:
            written = [*step.outputs, *([] if step.done is None else [step.done])]
            self.lasting.update(written)
            loop.once += [] if step.node.attrs["is_constant"] else written
        for node in nodes:
            if node.op in kinds.EXIT or node.op in kinds.NEXT_ITERATION:
                pairs = [(self.slot(node, index), self.read_slot(node, index)) for index in (0, CONTROL_SLOT)]
                (loop.leaving if node.op in kinds.EXIT else loop.carried).extend(pairs)
        loop.leaving += self._fetched.get(frame, ())
        self.lasting.update(slot for pair in loop.carried for slot in pair)
        self.lasting.update(inner for inner, _ in loop.leaving)
        return loop

    def _step(self, node: Node) -> Step | None:
        edges = node.input_edges()
        outputs = [self.slot(node, index) for index in range(node.num_outputs)]
        is_waited_for = node in self._may_be_dead
        if node.op == "Const" and not is_waited_for:
            self.initial[outputs[0]] = self.bind(node)([])[0]
            return None
        kind = MergeStep if node.op in kinds.MERGE else Step
        inputs = [self.read_slot(edge.src, edge.src_output) for edge in edges]
        step = kind(node, inputs, outputs, self.slot(node, CONTROL_SLOT) if is_waited_for else None)
        step.call = _CONTROL_FLOW.get(node.op.removeprefix("Ref")) or self.bind(node)
        if node.op == "_SwitchN":
            step.call = lambda values: _switch_among(len(outputs), *values)
        step.refs = [e.dst_input for e in edges if e.tensor.dtype.is_ref and not node.input_dtype(e.dst_input).is_ref]
        if is_waited_for and kind is Step and node.op != "ControlTrigger":
            guards = (edge for edge in node.in_edges if edge.src in self._may_be_dead and not self._is_given(edge))
            step.guards = [self.read_slot(edge.src, edge.src_output) for edge in guards]
        return step


def _free_after_last_use(steps: list[Step | Loop], kept: set[int]) -> None:
    seen = set(kept)
    for step in reversed(steps):
        if isinstance(step, Loop):
            _free_after_last_use(step.body, kept)
            used = [slot for enter in step.enters for slot in (*enter.inputs, *enter.guards)]
            own = [slot for enter in step.enters for slot in enter.outputs] + [s for pair in step.carried for s in pair]
            step.frees = [slot for slot in used if slot not in seen] + own
        else:
            used = [*step.inputs, *step.guards, *step.outputs]
            step.frees = [slot for slot in used if slot not in seen]
        seen.update(used)


def _switch(values: Sequence[Any]) -> list[Any]:
    data, predicate = values
    if predicate.ndim:
        raise InvalidArgumentError("its predicate must be a scalar")
    return [DEAD, data] if predicate else [data, DEAD]


def _switch_among(count: int, data: Any, index: Any) -> list[Any]:
    taken = int(index) if 0 <= int(index) < count else count - 1
    return [data if branch == taken else DEAD for branch in range(count)]


def _merge(values: Sequence[Any]) -> list[Any]:
    index = next(index for index, value in enumerate(values) if value is not DEAD)
    return [values[index], np.array(index, np.int32)]


_CONTROL_FLOW: dict[str, Bound] = {
    "Switch": _switch,
    "_SwitchN": list,
    "Merge": _merge,
    "_XlaMerge": _merge,
    **dict.fromkeys(["Enter", "Exit", "NextIteration", "LoopCond", "ControlTrigger"], list),
}
