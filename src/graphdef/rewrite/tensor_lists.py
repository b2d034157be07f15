"""TensorArrays become tensor lists, which travel where the flow did.

a = TensorArrayV3(n)                         a = TensorListReserve(shape, n)
w = TensorArrayWriteV3(a:0, i, x, a:1)  ->   w = TensorListSetItem(a, i, x)

An array stays a resource if its flow does not tell its whole story, as when it has a gradient array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.ir import frames, kinds
from graphdef.ir.edge import Edge
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.shapes import Shape

_WRITERS = frozenset({"TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3"})
_USERS = _WRITERS | {"TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3"}
_CARRIERS = kinds.SWITCH | kinds.MERGE | kinds.ENTER | kinds.EXIT | kinds.NEXT_ITERATION | {"Identity"}


def arrays_to_lists(graph: Graph, nodes: set[Node]) -> None:
    """Convert the arrays that are made or used among `nodes`."""
    for node in graph.select(op="TensorArrayV3"):
        array = _Array(node)
        if not nodes.isdisjoint([node, *array.users]) and array.is_functional():
            array.convert()


def _follow(start: list[Output]) -> tuple[set[Node], list[Edge]]:
    """The nodes that hand these tensors on unchanged, and the edges at which they end up."""
    carriers: set[Node] = set()
    ends, pending = [], list(start)
    while pending:
        for edge in pending.pop().uses:
            if edge.dst.op not in _CARRIERS:
                ends.append(edge)
            elif edge.dst not in carriers:
                carriers.add(edge.dst)
                pending += edge.dst.outputs if edge.dst.op in kinds.SWITCH else [edge.dst.output()]
    return carriers, ends


class _Array:
    def __init__(self, node: Node) -> None:
        self.graph, self.node = node.graph, node
        self.handles, self.handle_ends = _follow([node.output(0)])
        self.users = list(dict.fromkeys(edge.dst for edge in self.handle_ends))
        self.writers = [user for user in self.users if user.op in _WRITERS]
        self.flows, self.flow_ends = _follow([node.output(1), *(writer.output() for writer in self.writers)])

    def is_functional(self) -> bool:
        if any(edge.dst.op not in _USERS or edge.dst_input for edge in self.handle_ends):
            return False
        if set(self.flow_ends) != {user.input_edges()[-1] for user in self.users}:
            return False
        for carriers, origins in ((self.handles, {self.node}), (self.flows, {self.node, *self.writers})):
            for merge in (node for node in carriers if node.op in kinds.MERGE):
                if merge.output(1).uses or any(t.node not in carriers and t.node not in origins for t in merge.inputs):
                    return False
        return not any(node.control_outputs for node in self.handles) and self._flow_carries_every_write()

    def _flow_carries_every_write(self) -> bool:
        def downstream(start: list[Node]) -> set[Node]:
            return set(self.graph.descendants(start, follow=carries_flow))

        def carries_flow(edge: Edge) -> bool:
            is_flow = edge.src in self.flows or edge.src.op in _WRITERS
            return is_flow and not edge.is_control and (edge.dst in self.flows or edge in ends)

        ends = set(self.flow_ends)
        # Each iteration would start again from the list as it was before the loop.
        unchanging = [node for node in self.flows if node.op in kinds.ENTER and node.attrs["is_constant"]]
        if not downstream(unchanging).isdisjoint(self.writers):
            return False
        can_grow = self.node.attrs["dynamic_size"]
        affected = {user for user in self.users if can_grow or user.op != "TensorArraySizeV3"}
        return all(affected.intersection(self.graph.descendants(w)) <= downstream([w]) for w in self.writers)

    def convert(self) -> None:
        graph, node = self.graph, self.node
        dtype, shape, can_grow = (node.attrs[name] for name in ("dtype", "element_shape", "dynamic_size"))
        for edge in self.handle_ends:
            graph.remove_edge(edge)
        graph.remove_nodes(self.handles)
        for edge in node.output(1).uses:
            graph.update_edge(node, 0, edge.dst, edge.dst_input)
        size = node.inputs[0]
        spelled = _constant(node, size, _spelled(shape))
        graph.redefine(node, "TensorListReserve", [spelled, size], attrs={"element_dtype": dtype})
        for carrier in self.flows:
            carrier.attrs["T"] = dtypes.variant
        # A writer's output is a list only once it is converted, so those that feed others come first.
        for user in graph.topological_order([*self.users, *self.flows]):
            if user.op in _USERS:
                _convert_user(user, dtype, shape, can_grow)


def _convert_user(node: Node, dtype: dtypes.DType, shape: Shape, can_grow: bool) -> None:
    *operands, flow = (node.input_edge(index).tensor for index in range(1, node.num_inputs))
    attrs: dict[str, Any] = {"element_dtype": dtype}

    def shape_input(value: Shape) -> Output:
        return _constant(node, flow, _spelled(value))

    if node.op == "TensorArrayWriteV3":
        op, inputs = "TensorListSetItem", [flow, *operands]
        attrs |= {"resize_if_index_out_of_bounds": True} if can_grow else {}
    elif node.op == "TensorArrayScatterV3":
        op, inputs = "TensorListScatterIntoExistingList", [flow, *reversed(operands)]
    elif node.op == "TensorArraySplitV3":
        op, inputs = "TensorListSplit", [operands[0], shape_input(shape), operands[1]]
    elif node.op == "TensorArrayReadV3":
        op, inputs = "TensorListGetItem", [flow, *operands, shape_input(shape)]
    elif node.op == "TensorArrayGatherV3":
        op, inputs = "TensorListGather", [flow, *operands, shape_input(shape.merge(node.attrs["element_shape"]))]
    elif node.op == "TensorArrayConcatV3":
        element = shape_input(Shape([None]) + node.attrs["element_shape_except0"])
        op, inputs = "TensorListConcatV2", [flow, element, _constant(node, flow, np.zeros(0, np.int64))]
    else:
        op, inputs, attrs = "TensorListLength", [flow], {}
    node.graph.redefine(node, op, inputs, attrs=attrs)


def _spelled(shape: Shape) -> Any:
    return np.array(-1 if shape.rank is None else [-1 if size is None else size for size in shape], np.int32)


def _constant(user: Node, beside: Output, value: Any) -> Output:
    """A constant for `user`, in the same loop as its input `beside`."""
    graph, anchor = user.graph, beside.node
    constant = graph.constant(value, name=graph.unique_name(f"{user.name}/shape"))
    if frames.gives_into_loop(anchor):
        if anchor.op in kinds.SWITCH:  # a control edge cannot tell its outputs apart
            anchor = graph.add_op("Identity", [beside], name=graph.unique_name(f"{user.name}/pivot"))
        graph.add_control_edge(anchor, constant.node)
    return constant
