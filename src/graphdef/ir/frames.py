"""The frames of TensorFlow 1 loops: Enter takes a value into one, and Exit takes it out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphdef import limits
from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.ir.traversal import is_back_edge, topological_order

if TYPE_CHECKING:
    from graphdef.ir.edge import Edge
    from graphdef.ir.graph import Graph


@dataclass(eq=False)
class Frame:
    """One loop. `nodes` has its Enter and Exit nodes, and not the nodes of the loops inside it."""

    name: str
    parent: Frame | None = field(repr=False)
    nodes: list[Node] = field(default_factory=list, repr=False)


@dataclass
class FrameMap:
    frames: list[Frame] = field(default_factory=list)
    """Outer frames come before those inside them."""
    of_node: dict[Node, Frame] = field(default_factory=dict)
    """Nodes outside all loops are absent."""
    conflicts: list[tuple[Node, str]] = field(default_factory=list)

    def of_outputs(self, node: Node) -> Frame | None:
        """The frame in which a node's consumers run."""
        frame = self.of_node.get(node)
        return frame.parent if frame and node.op in kinds.EXIT else frame


def map_frames(order: Iterable[Node], *, given: Iterable[Edge] = ()) -> FrameMap:
    """Place nodes, which come in topological order. Edges that are `given` a value from outside are passed over."""
    found, skipped = FrameMap(), set(given)
    known: dict[tuple[Frame | None, str], Frame] = {}
    for node in order:
        if not known and node._op not in kinds.ENTER and node._op not in kinds.EXIT:
            continue
        edges = [e for e in node.in_edges if e.src.is_op and not is_back_edge(e) and e not in skipped]
        sources = list(dict.fromkeys(found.of_outputs(edge.src) for edge in edges))
        frame = next(filter(None, sources), None)
        if len(sources) > 1:
            names = " and ".join(f"loop {quoted(source.name)}" if source else "outside any loop" for source in sources)
            found.conflicts.append((node, f"its inputs come from different frames: {names}"))
        if node.op in kinds.ENTER:
            key = frame, str(node.attrs.get("frame_name"))
            if key not in known:
                known[key] = Frame(key[1], frame)
                found.frames.append(known[key])
            frame = known[key]
        elif node.op in kinds.EXIT and frame is None:
            found.conflicts.append((node, "it leaves a loop, but is in none"))
        if frame:
            found.of_node[node] = frame
            frame.nodes.append(node)
    return found


def check_nesting(found: FrameMap) -> None:
    depths: dict[Frame | None, int] = {None: 0}
    for frame in found.frames:
        depths[frame] = depths[frame.parent] + 1
    limits.require_within(max(depths.values()), limits.NESTING, "Loops are nested {} deep")


def gives_into_loop(node: Node) -> bool:
    """Whether its consumers run inside a loop. In a sound graph every path back from it tells the same."""
    graph = node.graph
    if not may_have_control_flow(graph):
        return False
    depth, path = 0, dict[Node, int]()
    current: Node | None = node
    while current and current not in path and current not in graph._outside_loops and depth <= 0:
        path[current] = depth
        depth += (current._op in kinds.ENTER) - (current._op in kinds.EXIT)
        current = next((edge.src for edge in current.in_edges if edge.src.is_op and not is_back_edge(edge)), None)
    if not depth:  # or the next search would walk all the way back too
        graph._outside_loops.update(passed for passed, own_depth in path.items() if not own_depth)
    return depth > 0


def loop_frames(graph: Graph) -> list[Frame]:
    """The graph's TensorFlow 1 loops, outer ones first."""
    found = map_frames(topological_order(graph))
    for node, message in found.conflicts:
        raise InvalidArgumentError(f"{node}: {message}")
    return found.frames


def may_have_control_flow(graph: Graph) -> bool:
    """False only if there is no TensorFlow 1 branch or loop. It scans the graph once."""
    if graph._saw_control_flow is None:
        graph._saw_control_flow = any(node._op in kinds.CONTROL_FLOW for node in graph.op_nodes())
    return graph._saw_control_flow
