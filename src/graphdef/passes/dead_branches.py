"""Remove the branches that are never taken.

f, t = Switch(x, Const(True))
a = Neg(f)                       ->    y = Relu(x)
b = Relu(t)
y = Merge(a, b)
"""

from __future__ import annotations

from graphdef import limits
from graphdef.errors import InvalidArgumentError
from graphdef.ir import kinds
from graphdef.ir.edge import Edge
from graphdef.ir.function import Function, functions_of, unchanged_arguments
from graphdef.ir.node import Node
from graphdef.ir.output import move_uses
from graphdef.ir.traversal import is_back_edge
from graphdef.ops.control.functional import chosen_branch, is_true
from graphdef.rewrite.inlining import inline_calls
from graphdef.rewrite.workspace import Workspace
from graphdef.schema.attributes import FunctionRef

_DECIDING = kinds.SWITCH | kinds.IF | kinds.CASE | kinds.WHILE


def remove_dead_branches(space: Workspace) -> None:
    """Taking one branch may decide those inside it."""
    for _ in range(limits.NESTING):
        nodes = space.graph.select(op=_DECIDING)
        calls = [node for node in nodes if _turn_into_call(space, node)]
        if calls:
            inline_calls(space.graph, calls)
        elif not _remove_switches(space, nodes):
            for node in nodes:
                _pass_flags_inside(space, node)
            return
        space.forget()


def _turn_into_call(space: Workspace, node: Node) -> bool:
    if node.op not in kinds.IF | kinds.CASE:
        return False
    selector, *arguments = node.inputs
    value = space.facts.of(selector).value
    if value is None or (node.op in kinds.CASE and value.ndim):
        return False
    if node.op in kinds.IF:
        branch = node.attrs["then_branch" if is_true(value) else "else_branch"]
    else:
        branch = node.attrs["branches"][chosen_branch(value, len(node.attrs["branches"]))]
    anchor = space.anchor(selector)
    attrs = {"f": branch, "Tout": node.attrs["Tout"]}
    space.graph.redefine(node, "StatefulPartitionedCall", [arguments], attrs=attrs)
    space.graph.add_control_edge(anchor, node)
    return True


def _remove_switches(space: Workspace, nodes: list[Node]) -> bool:
    graph, taken = space.graph, {}
    for node in nodes:
        if node.op in kinds.SWITCH and node.input_node(1).op != "LoopCond":
            value = space.facts.of(node.inputs[1]).value
            if value is not None and not value.ndim:
                taken[node] = chosen_branch(value, node.num_outputs)
    dead = _dead_nodes(graph.topological_order(), taken) if taken else None
    if dead is None:
        return False
    for node in dead:
        if space.is_protected(node) and (node.num_outputs or node.op == kinds.RESULT):
            if graph.function:
                return False
            raise InvalidArgumentError(f"The output {node} is in a branch that is never taken")

    def is_dead(edge: Edge) -> bool:
        return edge.src in dead or (edge.src in taken and not edge.is_control and edge.src_output != taken[edge.src])

    sources = [edge.src for node in dead for edge in node.in_edges]
    for merge in graph.select(op=kinds.MERGE):
        if merge not in dead and any(map(is_dead, merge.in_edges)):
            _narrow(space, merge, [edge for edge in merge.input_edges() if not is_dead(edge)], dead)
    graph.remove_nodes(sorted(dead, key=lambda node: node.id))
    for switch, branch in taken.items():
        if switch.is_alive and not space.is_protected(switch):
            data, predicate = switch.inputs
            anchor, uses = space.anchor(predicate), switch.output(branch).uses
            for edge in uses:
                graph.update_edge(switch, 0, edge.dst, edge.dst_input)
            graph.redefine(switch, "RefIdentity" if switch.op == "RefSwitch" else "Identity", [data])
            graph.add_control_edge(anchor, switch)
    space.remove_unused(sources)
    return bool(dead) or any(switch.op not in kinds.SWITCH for switch in taken)


def _dead_nodes(order: list[Node], taken: dict[Node, int]) -> set[Node] | None:
    """None if a loop would be only partly dead, which no graph without the Switch could express."""
    dead: set[Node] = set()
    for node in order:
        edges = [e for e in node.in_edges if not is_back_edge(e) and not (e.is_control and node.op in kinds.MERGE)]
        states = [e.src in dead or (not e.is_control and taken.get(e.src, e.src_output) != e.src_output) for e in edges]
        if node.op != "ControlTrigger" and (all(states) if node.op in kinds.MERGE else any(states)):
            dead.add(node)
    back_edges = (edge for node in order if node.op in kinds.MERGE for edge in node.in_edges if is_back_edge(edge))
    return None if any((edge.src in dead) != (edge.dst in dead) for edge in back_edges) else dead


def _narrow(space: Workspace, merge: Node, live: list[Edge], dead: set[Node]) -> None:
    if space.needs_every_output(merge) and not space.graph.function:
        _give_name_to_reader(merge)
    graph, tensors, index_uses = space.graph, [edge.tensor for edge in live], merge.output(1).uses
    for edge in merge.in_edges:
        if edge.is_control and edge.src in dead:
            graph.remove_edge(edge)
    # A Merge does not die with its control inputs, as an Identity would.
    if len(live) == 1 and not index_uses and not merge.control_inputs:
        graph.redefine(merge, "RefIdentity" if merge.op == "RefMerge" else "Identity", tensors)
        return
    slots = [edge.dst_input for edge in live]
    graph.redefine(merge, merge.op, [tensors])
    if index_uses:
        original = graph.add_op("GatherV2", [slots, merge.output(1), 0], name=graph.unique_name(f"{merge.name}/index"))
        move_uses(merge.output(1), original.output())


def _give_name_to_reader(merge: Node) -> None:
    """Narrowing changes the index that a Merge gives, so its name goes to a node that can give the old one."""
    graph, name = merge.graph, merge.name
    graph.rename(merge, graph.unique_name(f"{name}/narrowed"))
    reader = graph.add_op("IdentityN", [list(merge.outputs)], name=name, device=merge.device)
    for old, new in zip(merge.outputs, reader.outputs):
        move_uses(old, new)


def _pass_flags_inside(space: Workspace, node: Node) -> None:
    """Give the functions of an If, Case or While their constant boolean arguments, for the branches in them."""
    if node.op in kinds.SWITCH or not node.is_alive:
        return
    is_loop = node.op in kinds.WHILE
    values = [space.facts.of(tensor).value if tensor.dtype.is_bool else None for tensor in node.inputs[not is_loop :]]
    flags = {index: bool(value) for index, value in enumerate(values) if value is not None and not value.ndim}
    if flags and is_loop:
        (body,) = functions_of(node, "body")
        flags = {i: flag for i, flag in flags.items() if i in unchanged_arguments(body)}
    attrs = ("cond", "body") if is_loop else ("then_branch", "else_branch") if node.op in kinds.IF else ("branches",)
    for attr in attrs if flags else ():
        functions = functions_of(node, attr)
        copies = [_with_flags(function, flags) for function in functions]
        if any(copy is not function for copy, function in zip(copies, functions)):
            refs = [FunctionRef(copy.name) for copy in copies]
            node.attrs[attr] = refs if attr == "branches" else refs[0]


def _with_flags(function: Function, flags: dict[int, bool]) -> Function:
    used = [index for index in flags if any(edge.dst.op != kinds.RESULT for edge in function.arguments[index].uses)]
    if not used:
        return function
    proto = function.to_proto()
    proto.signature.name = function.library.unique_name(f"{function.name}_bound")
    copy = function.library.add(proto)
    for index in used:
        argument = copy.arguments[index]
        flag = copy.body.constant(flags[index], name=copy.body.unique_name(f"{argument.node.name}/value"))
        move_uses(argument, flag, keep=copy.body.select(op=kinds.RESULT))
    return copy
