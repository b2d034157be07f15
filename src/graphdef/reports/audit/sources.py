"""Where a path or an address comes from, followed through calls, branches, loops and variables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import NamedTuple

from graphdef import dtypes
from graphdef.errors import UnsupportedError
from graphdef.ir import kinds
from graphdef.ir.function import Function, called_by, is_call
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.model.meta_graph import MetaGraph
from graphdef.proto import AttrValue


@dataclass(frozen=True, order=True)
class Source:
    kind: str
    """`constant`, `asset`, `saver` (its file name), `spare saver`, `caller`, `variable`, `computed` or `unknown`."""
    value: str = ""


class _Step(NamedTuple):
    node: Node
    slot: int
    is_fed: bool
    """Whether a loader feeds the assets when this is computed. It does not for a signature."""
    is_suffix: bool = False

    def at(self, node: Node, slot: int = 0) -> _Step:
        return self._replace(node=node, slot=slot)


_Found = Iterator[Source | _Step]

_FIRST_INPUT = {"Identity", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "ShardedFilename", "ShardedFilespec"}
_FIRST_INPUT |= {"ReadVariableOp", *kinds.SWITCH, *kinds.ENTER, *kinds.EXIT, *kinds.NEXT_ITERATION}
_ASSIGNING = ("Assign", "AssignVariableOp")
_LOOKING = ("ReadVariableOp", "VarIsInitializedOp", "IsVariableInitialized", "Identity")
# Such as `_temp/part`. No run of these spells `..`, so the path stays beside its beginning.
_PLAIN_SUFFIX = re.compile(r"(\.?[\w/-])*")


def attribute_sources(value: AttrValue | None) -> set[Source]:
    if value is not None and value.placeholder:
        return {Source("unknown")}
    texts = () if value is None else [value.s] if value.HasField("s") else value.list.s
    return {Source("constant", _text(text)) for text in texts}


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _constants(node: Node) -> set[Source]:
    value = node.attrs.raw("value")
    if value is None or value.tensor.dtype != dtypes.string.enum or value.tensor.tensor_content:
        return {Source("unknown", node.name)}
    return {Source("constant", _text(text)) for text in value.tensor.string_val or [b""]}


def _asset(filename: str) -> Source:
    path = PureWindowsPath(filename)  # which knows both separators
    return Source("constant" if path.anchor or ".." in path.parts else "asset", filename)


def _inputs(step: _Step, node: Node, slots: range | list[int]) -> _Found:
    edges = {edge.dst_input: edge for edge in node.in_edges}
    for slot in slots:
        yield step.at(edges[slot].src, edges[slot].src_output) if slot in edges else Source("unknown", node.name)


class Tracer:
    """An argument comes from every call of its function, so a source may be one that no single run has."""

    def __init__(self, meta: MetaGraph) -> None:
        self._meta, self._graph, self._library = meta, meta.graph, meta.graph.library
        self._assets = {parse_input(tensor): filename for tensor, filename in meta.assets.items()}
        self._saver_filename = parse_input(meta.proto.saver_def.filename_tensor_name)
        self._calls: dict[str, list[Node | None]] = {}

    def sources(self, node: Node, slots: range, is_fed: bool) -> set[Source]:
        """Where some inputs of a node come from."""
        pending, seen, found = list(_inputs(_Step(node, 0, is_fed), node, slots)), set(), set()
        while pending:
            item = pending.pop()
            if isinstance(item, Source):
                found.add(item)
            elif item not in seen:
                seen.add(item)
                pending += self._before(item)
        return found or {Source("unknown")}

    def _before(self, step: _Step) -> _Found:
        node, op = step.node, step.node.op
        if node.graph is self._graph and (given := self._given_by_loader(step)):
            yield Source("computed", node.name) if step.is_suffix else given
            if given.kind != "asset" or step.is_fed:
                return
        if op == "Const":
            for source in _constants(node):
                if not (step.is_suffix and source.kind == "constant" and _PLAIN_SUFFIX.fullmatch(source.value)):
                    yield source
        elif op in kinds.PLACEHOLDER or op == "PlaceholderWithDefault":
            yield Source("caller", node.name)
            yield from _inputs(step, node, range(op == "PlaceholderWithDefault"))
        elif op in _FIRST_INPUT:
            yield from _inputs(step, node, [0])
        elif op == "IdentityN":
            yield from _inputs(step, node, [step.slot])
        elif op in ("Select", "SelectV2"):
            yield from _inputs(step, node, [1, 2])
        elif op == "Pack" or op in kinds.MERGE:
            yield from _inputs(step, node, range(node.num_inputs))
        elif op in ("StringJoin", "Add", "AddV2"):
            yield from _inputs(step, node, [0])
            yield from _inputs(step._replace(is_suffix=True), node, range(1, node.num_inputs))
            yield from (s for s in attribute_sources(node.attrs.raw("separator")) if s.value not in ("", "/"))
        elif op in kinds.VARIABLE:
            yield from self._assigned(step)
        elif op == kinds.ARGUMENT and node.graph.function:
            yield from self._passed(step, node.graph.function)
        elif is_call(node) or op in kinds.IF | kinds.CASE | kinds.WHILE:
            yield from self._returned(step, node, step.slot)
        else:
            yield Source("computed", node.name)
            yield from _inputs(step, node, [e.dst_input for e in node.in_edges if _is_string(node, e.dst_input)])

    def _given_by_loader(self, step: _Step) -> Source | None:
        node, tensor = step.node, (step.node.name, step.slot)
        if tensor == self._saver_filename:
            return Source("saver", node.name)
        if tensor in self._assets:
            return _asset(self._assets[tensor])
        # TensorFlow 1 leaves every Saver in the graph, and declares only the last.
        scope, _, name = node.name.rpartition("/")
        if name == "Const" and self._graph.find(f"{scope}/restore_all"):
            default = node
            for _ in range(2):
                if default.op == "PlaceholderWithDefault":
                    default = next((edge.src for edge in default.in_edges if edge.dst_input == 0), default)
            if default.op == "Const" and _constants(default) == {Source("constant", "model")}:
                return Source("spare saver", node.name)
        return None

    def _assigned(self, step: _Step) -> _Found:
        """TensorFlow 2 hands an asset over in a variable. Any other variable may hold anything."""
        node = step.node
        uses = [edge for edge in node.out_edges if edge.src_output == 0]
        writers = [edge.dst for edge in uses if edge.dst.op in _ASSIGNING and edge.dst_input == 0]
        values = [edge.src for writer in writers for edge in writer.in_edges if edge.dst_input == 1]
        looking = _LOOKING if node.op in kinds.REF_VARIABLE else _LOOKING[:2]
        is_private = all(edge.dst.op in looking or edge.dst in writers for edge in uses)
        holds_assets = values and all((value.name, 0) in self._assets for value in values)
        if node.graph is self._graph and is_private and holds_assets and not self._has_alias(node):
            yield from (step.at(value)._replace(is_fed=True) for value in values)
        else:
            yield Source("variable", node.name)

    def _has_alias(self, variable: Node) -> bool:
        protos = [node.to_proto() for node in self._graph.select(op=kinds.VARIABLE)]
        protos += [p for f in self._library if f.callees & kinds.VARIABLE for p in f.node_protos]
        names = [
            (p.attr["shared_name"].s if "shared_name" in p.attr else b"") or p.name.encode()
            for p in protos
            if p.op in kinds.VARIABLE
        ]
        own = variable.attrs.raw("shared_name")
        return names.count((own.s if own is not None else b"") or variable.name.encode()) > 1

    def _passed(self, step: _Step, function: Function) -> _Found:
        index, calls = step.node.attrs.get("index", 0), self._calls_of(function.name)
        objects = self._meta.proto.object_graph_def
        if function.name in objects.concrete_functions:
            captured = objects.concrete_functions[function.name].bound_inputs
            position = index - (len(function.arguments) - len(captured))
            yield self._captured(step, captured[position]) if position >= 0 else Source("caller", step.node.name)
        elif not calls:
            yield Source("caller", step.node.name)
        for call in calls:
            if call is None:
                yield Source("unknown", step.node.name)
            elif is_call(call):
                yield from _inputs(step, call, [index])
            elif call.op in kinds.IF | kinds.CASE:
                yield from _inputs(step, call, [index + 1])
            elif call.op in kinds.WHILE:
                yield step.at(call, index)
            else:
                yield Source("computed", call.name)

    def _captured(self, step: _Step, object_id: int) -> Source | _Step:
        objects, assets = self._meta.proto.object_graph_def.nodes, self._meta.proto.asset_file_def
        if 0 <= object_id < len(objects):
            saved = objects[object_id]
            if saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(assets):
                return _asset(assets[saved.asset.asset_file_def_index].filename)
            if saved.HasField("variable"):
                return Source("variable", saved.variable.name)
            if saved.HasField("constant") and (node := self._graph.find(saved.constant.operation)):
                return step.at(node)._replace(is_fed=False)
        return Source("unknown", step.node.name)

    def _calls_of(self, name: str) -> list[Node | None]:
        """The nodes that name a function. None stands for those of a body that has no fixed form."""
        if name not in self._calls:
            calls: list[Node | None] = []
            graphs = [self._graph]
            for function in self._library:
                try:
                    graphs += [function.body] if name in function.callees else []
                except UnsupportedError:
                    calls.append(None)
            self._calls[name] = calls + [n for graph in graphs for n in graph.op_nodes() if name in called_by([n])]
        return self._calls[name]

    def _returned(self, step: _Step, call: Node, index: int) -> _Found:
        names = called_by([call]) - ({call.op} if call.op in self._graph.ops else set())
        if call.op in kinds.WHILE:
            yield from _inputs(step, call, [index])
            body = call.attrs.raw("body")
            names = {"" if body is None else body.func.name}
        for function in map(self._library.find, names):
            try:
                results = function.body.select(op=kinds.RESULT) if function else []
            except UnsupportedError:
                results = []
            results = [result for result in results if result.attrs.get("index") == index]
            if not results:
                yield Source("unknown", call.name)
            for result in results:
                yield from _inputs(step, result, [0])


def _is_string(node: Node, slot: int) -> bool:
    return node.input_dtype(slot).base is dtypes.string
