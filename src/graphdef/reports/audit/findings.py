"""What a model could do if TensorFlow loaded it. Nothing of the model is run, and no weights are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from graphdef.errors import GraphError, InvalidArgumentError, UnsupportedError, printable, quoted
from graphdef.formats.tensorflow import detect
from graphdef.ir import protos
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model, as_model, holds
from graphdef.model.origin import Holds
from graphdef.model.side_files import ASSETS, EXTRA_ASSETS
from graphdef.proto import GraphDef, MetaGraphDef, NodeDef, SavedModel
from graphdef.reports.audit import keras_layers
from graphdef.reports.audit.reach import RESTORE, SAVE, Entry, Reach
from graphdef.reports.audit.risky_ops import (
    NETWORK,
    OPAQUE,
    PROCESS,
    PYTHON,
    READING_MORE_THAN_NAMED,
    READS,
    RESTORING,
    RISKS,
    SAVING,
    TABLE_LOADING,
    UNKNOWN_OP,
    WRITES,
    Risk,
)
from graphdef.reports.audit.sources import Source, Tracer, attribute_sources
from graphdef.schema.registry import is_builtin

LEVELS = ("ordinary", "review", "danger")

_URL = re.compile(r"(?!file://)[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_LEADS_OUT = "is no plain file of the model's folder"
_MAX_SHOWN, _MAX_TEXT = 4, 200


@dataclass(frozen=True)
class Finding:
    level: str
    effect: str
    op: str
    node: str
    function: str | None = None
    tags: tuple[str, ...] = ()
    reached_by: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    """Where its path or address comes from."""

    def __str__(self) -> str:
        place = f" in function {quoted(self.function)}" if self.function else ""
        place += f", tags {quoted(','.join(self.tags))}" if self.tags else ""
        lines = [f"{self.level}: {self.op} {quoted(self.node)}{place} {self.effect}"]
        lines.append(f"  reached by: {_some(self.reached_by) or 'nobody'}")
        if self.sources:
            described = tuple(f"{s.kind} {quoted(_clipped(s.value))}" if s.value else s.kind for s in self.sources)
            lines.append(f"  path or address: {_some(described)}")
        return "\n".join(map(printable, lines))


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _some(texts: tuple[str, ...]) -> str:
    return ", ".join(texts[:_MAX_SHOWN]) + (f" and {len(texts) - _MAX_SHOWN:,} more" if texts[_MAX_SHOWN:] else "")


def audit(model: Model | Graph, *, show_all: bool = False) -> list[Finding]:
    """The findings of every tag set, gravest first. `show_all` adds the saver and the reading of assets."""
    model = as_model(model)
    if not holds(model, Holds.GRAPH):
        raise InvalidArgumentError("This is a checkpoint, which holds no graph to audit; give the model's graph")
    findings = [*_keras_findings(model), *_link_findings(model)]
    leading_out = {finding.node for finding in findings if finding.effect == _LEADS_OUT}
    layers = {(f"Keras>{finding.op}", finding.node) for finding in findings}  # their opaque nodes say no more
    for meta in (*model.meta_graphs, *_other_readings(model)):
        findings += (f for f in _findings(meta, leading_out) if (f.op, f.node.rpartition("/")[2]) not in layers)
    findings = [finding for finding in findings if show_all or finding.level != "ordinary"]
    return sorted(findings, key=lambda finding: -LEVELS.index(finding.level))


def _keras_findings(model: Model) -> Iterator[Finding]:
    for kind, name, effect, subject in keras_layers.suspect_layers(model):
        effect = NETWORK if effect == READS and _URL.match(subject) else effect
        level = "danger" if effect in (PYTHON, WRITES, NETWORK, PROCESS) else "review"
        sources = (Source("constant", subject),) if subject else ()
        yield Finding(level, effect, kind, name, reached_by=("Keras's load_model",), sources=sources)


def _link_findings(model: Model) -> Iterator[Finding]:
    """TensorFlow follows a link wherever it leads, and opens a pipe or a device as it does a file."""
    for name, entry in model._origin.side_files.under(ASSETS, EXTRA_ASSETS).entries.items():
        if isinstance(entry, GraphError):
            yield Finding("review", _LEADS_OUT, "asset", name)


def _other_readings(model: Model) -> Iterator[MetaGraph]:
    """Bytes can be made to hold two models at once. Which of them TensorFlow sees depends on how it is asked."""
    kinds = {"graphdef": GraphDef, "metagraph": MetaGraphDef, "saved_model": SavedModel}
    for name, kind in kinds.items() if (data := model._origin.data) else ():
        if name != model.format and data and (message := detect.reading_as(kind, data)) is not None:
            if isinstance(message, GraphDef):
                yield MetaGraph(protos.adopt(message))
            elif isinstance(message, MetaGraphDef):
                yield MetaGraph.adopt(message)
            else:
                yield from map(MetaGraph.adopt, message.meta_graphs)


def _findings(meta: MetaGraph, leading_out: set[str]) -> Iterator[Finding]:
    suspects = list(_suspects(meta))
    if not suspects:
        return
    reach, tracer = Reach(meta), Tracer(meta)
    for function, proto, node in suspects:
        risk = RISKS.get(proto.op, UNKNOWN_OP)
        entries = reach.of(function.name if function else meta.graph[proto.name])
        is_fed = all(entry.kind != "signature" for entry in entries)
        sources = {s for place in risk.places for s in _sources(meta, tracer, proto, node, place, is_fed)}
        sources = {_unless_leading_out(source, leading_out) for source in sources}
        if risk.idle is not None and all(s.kind == "constant" and re.fullmatch(risk.idle, s.value) for s in sources):
            continue
        effect = NETWORK if any(s.kind == "constant" and _URL.match(s.value) for s in sources) else risk.effect
        # Without signatures, whoever loads the graph may fetch any node.
        can_run = bool(entries) or not meta.proto.signature_def
        level = "danger" if can_run and effect not in (READS, OPAQUE) else "review"
        is_leftover = function is not None and not can_run and _is_plumbing(proto.op, sources)
        yield Finding(
            "ordinary" if is_leftover or _is_ordinary(proto.op, risk, entries, sources) else level,
            effect,
            proto.op,
            proto.name,
            function.name if function else None,
            tuple(meta.tags),
            tuple(map(str, entries)),
            tuple(sorted(sources)),
        )


def _unless_leading_out(source: Source, leading_out: set[str]) -> Source:
    """An asset that is a link to somewhere else is no asset."""
    place = PurePosixPath(ASSETS, source.value)
    is_link = source.kind == "asset" and not leading_out.isdisjoint(map(str, (place, *place.parents)))
    return Source("unknown", source.value) if is_link else source


def _suspects(meta: MetaGraph) -> Iterator[tuple[Function | None, NodeDef, Node | None]]:
    """There is no Node where a function's body has no fixed form until it is called."""
    library = meta.graph.library
    ops = {op for op in meta.ops_in_use() if op in RISKS or not (is_builtin(op) or op in library)}
    yield from ((None, node.to_proto(), node) for node in meta.graph.op_nodes() if node.op in ops)
    for function in library:
        protos = [proto for proto in function.node_protos if proto.op in ops]
        if protos or _is_malformed(function):
            try:
                body = function.body
            except UnsupportedError:
                body = None
            yield from ((function, proto, None if body is None else body[proto.name]) for proto in protos)


def _is_malformed(function: Function) -> bool:
    """Whether decoding would refuse it, told without the cost of decoding."""
    names = [proto.name for proto in function.node_protos]
    distinct = set(names)
    return len(distinct) < len(names) or not distinct.issuperset(function.definition.control_ret.values())


def _sources(
    meta: MetaGraph, tracer: Tracer, proto: NodeDef, node: Node | None, place: str, is_fed: bool
) -> set[Source]:
    schema = meta.graph.ops[proto.op]
    if place in schema.attrs:
        return attribute_sources(schema.value(place, proto.attr))
    if node is None or node.ports.inputs is None:
        return {Source("unknown")}
    return tracer.sources(node, node.ports.inputs.spans[place], is_fed)


def _is_plumbing(op: str, sources: set[Source]) -> bool:
    """A model that wraps another keeps that one's saver and table initialisers, which name no path of their own."""
    return op in SAVING | RESTORING | TABLE_LOADING and all(source.kind == "caller" for source in sources)


def _is_ordinary(op: str, risk: Risk, entries: list[Entry], sources: set[Source]) -> bool:
    origins = {source.kind for source in sources}
    if op in SAVING | RESTORING and origins in ({"saver"}, {"spare saver"}):
        # Loading runs the restore op, so that must not write.
        allowed = set() if origins == {"spare saver"} else {SAVE} if op in SAVING else {SAVE, RESTORE}
        return allowed.issuperset(entries)
    return risk.effect == READS and origins == {"asset"} and op not in READING_MORE_THAN_NAMED
