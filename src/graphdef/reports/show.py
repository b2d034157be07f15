"""A graph, a function or one node as text."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from typing import Any

from graphdef.errors import GraphError, GraphWarning, NotFoundError, listed, located, option, printable, quoted
from graphdef.formats.tensorflow.saved_model import DEBUG_INFO
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.ir.printing import format_node
from graphdef.ir.protos import debug_info, stored_def
from graphdef.model.model import Model
from graphdef.proto import GraphDebugInfo, binary

_MAX_NEIGHBOURS = 50
_FRAMEWORK_FILE = re.compile(r"(^|[/\\])(tensorflow(_core)?[/\\]python|(tf_)?keras[/\\]src)[/\\]")


def show(model: Model, node: str | None = None, function: str | None = None, signature: str | None = None) -> str:
    """The graph or a function; or one node of it, with its neighbours and the source line that made it.

    A `signature` is shown alone, with its calls opened, under the names that `inputs` and `outputs` take.
    """
    if signature is not None:
        from graphdef.transforms.isolated_computation import inlined

        model = inlined(model, signature, None, None).to_model()
    if node is None:
        return str(model.graph if function is None else model.graph.library[function])
    found = _find(model, node, function)
    lines = [] if found.graph.function is None else [f"in function {found.graph.function.name}:"]
    lines.append(format_node(found, every_attr=True))
    sources = [edge.src for edge in sorted(found.in_edges, key=lambda edge: (edge.is_control, edge.dst_input))]
    lines += _neighbours("inputs", sources)
    lines += _neighbours("used by", [edge.dst for edge in found.out_edges])
    if frames := list(_source_lines(model, found)):
        lines += ["made at:", *(f"  {line}" for line in frames)]
    return "\n".join(map(printable, lines))


def _find(model: Model, text: str, function: str | None) -> Node:
    library = model.graph.library
    graph = model.graph if function is None else library[function].body
    name = text if text in graph else parse_input(text)[0]
    if function is not None:
        with located(f"function {quoted(function)}"):
            return graph[name]
    if name not in graph:
        if name in library:
            raise NotFoundError(f"{quoted(name)} is a function, not a node; give it with {option('function')}")
        holders = [other.name for other in library if any(proto.name == name for proto in other.node_protos)]
        if len(holders) == 1:
            return library[holders[0]].body[name]
        if holders:
            raise NotFoundError(
                f"Several functions have a node {quoted(name)}; choose with {option('function')}: {listed(holders)}"
            )
    return graph[name]


def _neighbours(title: str, nodes: list[Node]) -> Iterator[str]:
    nodes = [node for node in dict.fromkeys(nodes) if node.is_op]
    yield f"{title}:{'' if nodes else ' none'}"
    yield from (f"  {format_node(node)}" for node in nodes[:_MAX_NEIGHBOURS])
    if len(nodes) > _MAX_NEIGHBOURS:
        yield f"  and {len(nodes) - _MAX_NEIGHBOURS:,} more"


def _source_lines(model: Model, node: Node) -> Iterator[str]:
    """What the model has recorded. The source files are never opened: their paths come from the model."""
    function = node.graph.function.name if node.graph.function else ""
    origin = stored_def(node).experimental_debug_info
    functions = list(origin.original_func_names) or [function] * len(origin.original_node_names)
    places = [(node.name, function), *zip(origin.original_node_names, functions)]
    keys = [key for name, owner in places for key in ([f"{name}@{owner}"] if owner else [f"{name}@", name])]
    for info in _debug_infos(model):
        frames = next(filter(None, (_frames(info, key) for key in keys)), [])
        paths = dict(enumerate(info.files))
        own = [frame for frame in frames if not _FRAMEWORK_FILE.search(paths.get(frame.file_index, ""))]
        for frame in own or frames:
            yield f"{paths.get(frame.file_index, '?')}:{frame.line}{f' in {frame.func}' if frame.func else ''}"
            if frame.code:
                yield f"  {frame.code.strip()}"
        if frames:
            return


def _debug_infos(model: Model) -> Iterator[Any]:
    yield debug_info(model.graph)
    try:
        if file := model._origin.side_files.find(DEBUG_INFO):
            yield binary.decode(GraphDebugInfo, file.read())
    except GraphError as error:
        warnings.warn(f"The debug info is passed over: {error}", GraphWarning, 2)


def _frames(info: Any, key: str) -> list[Any]:
    """Older files hold traces by name, and newer ones share traces and frames by id."""
    ids = info.name_to_trace_id
    trace = info.traces_by_id.get(ids[key]) if key in ids else info.traces.get(key)
    if trace is None:
        return []
    return [info.frames_by_id[id] for id in trace.frame_id if id in info.frames_by_id] or list(trace.file_line_cols)
