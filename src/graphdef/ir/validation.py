"""Finding all that is wrong with a graph's structure. Shapes are checked by inference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING

from graphdef import dtypes
from graphdef.errors import GraphError, counted, listed, quoted
from graphdef.ir import colocation, frames, traversal, writing
from graphdef.ir.names import CONTROL_SLOT, NAME_RULE, format_input, is_valid_name
from graphdef.ir.problems import Problem, Severity
from graphdef.ir.reading import paused_collector
from graphdef.schema import attributes, release
from graphdef.schema.signature import OPAQUE, Ports
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.ir.edge import Edge
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node


def validate(graph: Graph) -> list[Problem]:
    """Every problem of the graph's own nodes, each with severity, node and message."""
    return [*_version_problems(graph), *node_problems(graph, graph.op_nodes())]


def node_problems(graph: Graph, nodes: Iterable[Node], *, given: Container[Edge] = ()) -> list[Problem]:
    """The problems of some nodes. An edge that is `given` a value from outside is not looked at."""
    nodes = list(nodes)
    checker = _Checker(graph, given)
    with paused_collector():
        for node in nodes:
            checker.check(node)
        order, cycles = traversal.sort_and_find_cycles(graph, nodes)
        for cycle in cycles:
            names = listed(node.name for node in cycle)
            checker.report(cycle[0], "cycle", f"it is on a cycle that is no loop, through {names}")
        if not cycles:
            for node, message in frames.map_frames(order).conflicts:
                checker.report(node, "frame", message, "warning")
    return checker.problems


def _version_problems(graph: Graph) -> Iterator[Problem]:
    versions, ours = graph.versions, f"TensorFlow {release.TENSORFLOW} is version {release.GRAPH_VERSION}"
    if graph.function:
        return
    if versions.producer < release.MIN_PRODUCER:
        yield Problem("error", None, f"producer version {versions.producer} is too old to be read", "version")
    if versions.min_consumer > release.GRAPH_VERSION:
        yield Problem("error", None, f"it needs a reader of version {versions.min_consumer}; {ours}", "version")
    if release.GRAPH_VERSION in versions.bad_consumers:
        yield Problem("error", None, f"it bans readers of version {release.GRAPH_VERSION}; {ours}", "version")


class _Checker:
    def __init__(self, graph: Graph, given: Container[Edge]) -> None:
        self.graph = graph
        self.given = given
        self.problems: list[Problem] = []
        self._needs_a_closer_look: dict[str, bool] = {}

    def report(self, node: Node, code: str, message: str, severity: Severity = "error") -> None:
        function = self.graph.function
        self.problems.append(Problem(severity, node.name, message, code, function.name if function else None))

    def check(self, node: Node) -> None:
        """The common node, which has nothing wrong with it, should get through here quickly."""
        name, ports = node._name, node.ports
        if not is_valid_name(name):
            self.report(node, "name", f"its name is not valid: {NAME_RULE}")
        elif name[0] == "_" and not self.graph.function:
            self.report(node, "name", "only TensorFlow's runtime accepts a name that starts with '_'", "warning")
        if ports is OPAQUE or ports.errors or ports.unknown_attrs or ports.placeholders or self._is_special(node):
            self._check_op(node, ports)
        if not self._is_plainly_wired(node, ports):
            self._check_inputs(node, ports)
        if colocation.ATTR in node._proto.attr:
            for other in colocation.colocated_with(node):
                if other not in self.graph:
                    self.report(node, "colocation", f"it is colocated with {quoted(other)}, which is not in the graph")

    def _is_special(self, node: Node) -> bool:
        """Whether its op has more to check than the types and ranges of attributes."""
        special = self._needs_a_closer_look.get(node._op)
        if special is None:
            schema = self.graph.library.schema(node._op)
            kinds_of_attr = {attributes.element_kind(attr.type) or attr.type for attr in schema.attrs.values()}
            special = schema.proto.HasField("deprecation") or bool(kinds_of_attr & {"func", "shape", "tensor"})
            self._needs_a_closer_look[node._op] = special
        return special

    def _check_op(self, node: Node, ports: Ports) -> None:
        schema, function = node.schema, self.graph.function
        if schema is None:
            self.report(node, "unknown-op", f"its op {quoted(node.op)} is not one of TensorFlow's, nor a function")
            return
        for message in ports.errors:
            self.report(node, "attribute", message)
        for name in ports.unknown_attrs:
            self.report(node, "unknown-attribute", f"{node.op} has no attribute {quoted(name)}", "warning")
        for name in ports.placeholders:
            if function is None or name not in function.schema.attrs:
                self.report(node, "attribute", f"it uses {quoted('$' + name)}, which no function around it declares")
        removed = schema.proto.deprecation.version
        if schema.proto.HasField("deprecation") and self.graph.versions.producer >= removed:
            self.report(node, "version", f"{node.op} was removed in graph version {removed}, and this graph is newer")
        for name, value in node.attrs.stored.items():
            if name not in schema.attrs:
                continue
            for func in attributes.functions_in(value):
                if func.name and self.graph.library.find_schema(func.name) is None:
                    message = f"attribute {quoted(name)} names the function {quoted(func.name)}, which is not defined"
                    self.report(node, "missing-function", message, "warning")
            try:
                if "shape" in schema.kind(name):
                    attributes.decode(value)
                elif value.HasField("tensor"):
                    self._check_tensor(node, name)
            except GraphError as error:
                self.report(node, "attribute", f"attribute {quoted(name)}: {error}")

    def _check_tensor(self, node: Node, name: str) -> None:
        tensor = node.attrs.stored[name].tensor
        dtype, shape = dtypes.from_enum(tensor.dtype), Shape.from_proto(tensor.tensor_shape)
        if not shape.is_fully_defined:
            self.report(node, "attribute", f"attribute {quoted(name)} is a tensor of the partial shape {shape}")
        elif dtype.size and (size := len(tensor.tensor_content)) and size != dtype.size * (shape.num_elements or 0):
            message = f"attribute {quoted(name)} holds {counted(size, 'byte')}, which is no {dtype}{shape}"
            self.report(node, "attribute", message, "warning")
        if node.op == "Const" and (declared := node.output().dtype).is_known and declared is not dtype:
            self.report(node, "dtype", f"its dtype is {declared}, but its value is {dtype}", "warning")

    def _is_plainly_wired(self, node: Node, ports: Ports) -> bool:
        """Whether its edges are the expected data inputs, in order and of the very types, and then control."""
        if ports.inputs is None or node._dangling:
            return False
        expected, slot, seen_control = ports.inputs.dtypes, 0, False
        for edge in node.in_edges:
            index = edge.src_output
            if index == CONTROL_SLOT:
                seen_control = True
                continue
            offered = (edge.src._ports or edge.src.ports).outputs
            if seen_control or edge.dst_input != slot or slot >= len(expected) or offered is None:
                return False
            if index >= len(offered.dtypes) or offered.dtypes[index] is not expected[slot]:
                return False
            slot += 1
        return slot == len(expected)

    def _check_inputs(self, node: Node, ports: Ports) -> None:
        for _, text in node._dangling:
            self.report(node, "dangling-input", f"its input {quoted(text)} is not in the graph")
        if node._read is not None and not node._rewired:
            is_control = [text.startswith("^") for text in node._proto.input]
            if is_control != sorted(is_control):
                self.report(node, "input-order", "it lists a control input before a data input")

        edges = [edge for edge in node.in_edges if not edge.is_control]
        fed = Counter([*(edge.dst_input for edge in edges), *(slot for slot, _ in node._dangling if slot >= 0)])
        due, highest = node.num_inputs, max(fed, default=-1) + 1
        if highest > due or (highest < due and writing.is_untouched(node)):
            self.report(node, "input-count", f"{node.op} takes {counted(due, 'input')}, but it has {highest}")
        elif open_slots := [str(slot) for slot in range(due) if not fed[slot]]:
            for slot in open_slots[:8]:
                self.report(node, "open-input", f"input {slot} is open: nothing feeds it")
        for index, count in sorted(fed.items()):
            if count > 1:
                self.report(node, "input-count", f"input {index} is fed by {count} edges")
        for edge in edges:
            if edge not in self.given:
                self._check_edge(edge)

    def _check_edge(self, edge: Edge) -> None:
        node, offered = edge.dst, edge.src.ports.outputs
        if offered is None:
            return
        reads = f"input {edge.dst_input} reads {quoted(format_input(edge.src.name, edge.src_output))}"
        if edge.src_output >= len(offered.dtypes):
            self.report(node, "no-such-output", f"{reads}, but that node has {counted(len(offered.dtypes), 'output')}")
            return
        expected, given = node.input_dtype(edge.dst_input), offered.dtypes[edge.src_output]
        if expected.is_known and given.is_known and not expected.accepts(given):
            self.report(node, "dtype", f"{reads}, which is {given}, but must be {expected}")
