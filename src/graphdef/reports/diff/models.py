"""How two models differ."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdef import dtypes
from graphdef.errors import GraphWarning, counted, printable, quoted
from graphdef.formats.registry import load
from graphdef.ir import kinds
from graphdef.ir.graph import Graph
from graphdef.ir.names import parse_input
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model, as_model, holds, tag_set, with_tags
from graphdef.model.origin import Holds
from graphdef.model.side_files import ASSETS, asset_place
from graphdef.model.signatures import components
from graphdef.model.weights import Weights
from graphdef.proto import AttrValue, Message, SignatureDef, binary
from graphdef.reports.diff.canonical_forms import Field, attr_field
from graphdef.reports.diff.graphs import Difference, GraphComparison, changed_fields
from graphdef.reports.diff.tensors import Values, change

Comparable = Model | Graph | Message | str | os.PathLike[str]

_MAX_IN_ASSERTION, _MAX_OF_A_KIND = 20, 5


def diff(a: Comparable, b: Comparable, *, tags: Iterable[str] | None = None) -> list[Difference]:
    """What was added, removed or changed from `a` to `b`: each a Model, a Graph, a GraphDef or a path.

    Order and spelling do not count, nor does the numbering of generated functions. `tags` picks one tag set.
    """
    old, new = _opened(a), _opened(b)
    are_graphs = not isinstance(a, Model | str | os.PathLike) or not isinstance(b, Model | str | os.PathLike)
    if not are_graphs and (gap := not_compared(old, new)):
        warnings.warn(gap[0].upper() + gap[1:], GraphWarning, stacklevel=2)
    if not (holds(old, Holds.GRAPH) and holds(new, Holds.GRAPH)):
        return list(_weights(old, new))
    return sorted(
        [*_weights(old, new), *_tag_sets(old, new, tag_set(tags))], key=lambda found: not _is_of_values(found)
    )


def _is_of_values(found: Difference) -> bool:
    return found.change == "changed" and (found.kind == "weight" or found.field == "attribute value")


def format_differences(differences: list[Difference]) -> str:
    """Many changes of one kind are folded into a count."""
    groups: dict[tuple[str, str, str], list[Difference]] = {}
    for found in differences:
        groups.setdefault((found.change, found.kind, (found.field or "").rstrip(" 0123456789")), []).append(found)
    lines: list[str] = []
    for (how, kind, field), group in groups.items():
        shown = _MAX_IN_ASSERTION if _is_of_values(group[0]) else _MAX_OF_A_KIND
        lines += map(str, group if len(group) <= 2 * shown else group[:shown])
        if len(group) > 2 * shown:
            lines.append(f"  and {len(group) - shown:,} more {kind}s {how}{printable(f' in {field}') if field else ''}")
    return "\n".join(lines)


def assert_equal_graphs(a: Comparable, b: Comparable) -> None:
    """Raise an AssertionError that lists the differences, if `diff` finds any."""
    __tracebackhide__ = True  # pytest then points at the caller
    if differences := diff(a, b):
        lines = [f"{counted(len(differences), 'difference')}:", *map(str, differences[:_MAX_IN_ASSERTION])]
        if len(differences) > _MAX_IN_ASSERTION:
            lines.append(f"and {len(differences) - _MAX_IN_ASSERTION:,} more")
        raise AssertionError("\n  ".join(lines))


def _opened(source: Comparable) -> Model:
    if isinstance(source, str | os.PathLike):
        return load(source)
    return as_model(source if isinstance(source, Model | Graph) else Graph.from_proto(source))


def _by_tags(model: Model, wanted: set[str] | None) -> dict[str, MetaGraph]:
    metas = model.meta_graphs
    if wanted is not None and any(meta.tags for meta in metas):
        metas = [with_tags(metas, wanted)]
    return {",".join(sorted(meta.tags)): meta for meta in metas}


def _tag_sets(old: Model, new: Model, wanted: set[str] | None) -> Iterator[Difference]:
    ours, theirs = _by_tags(old, wanted), _by_tags(new, wanted)
    if len(ours) == len(theirs) == 1:
        (before, first), (after, second) = *ours.items(), *theirs.items()
        if before and after and before != after:
            yield Difference("changed", "tag set", before, "tags", f"{before} -> {after}")
        yield from _meta_graphs(old, first, new, second)
    elif [""] in (list(ours), list(theirs)):  # a plain graph stands for the tag set in use
        yield from _meta_graphs(old, old.meta, new, new.meta)
    else:
        for tags in {**ours, **theirs}:
            if tags in ours and tags in theirs:
                found = _meta_graphs(old, ours[tags], new, theirs[tags])
                yield from (replace(each, tags=tuple(ours[tags].tags)) for each in found)
            else:
                yield Difference("removed" if tags in ours else "added", "tag set", tags)


def _meta_graphs(old: Model, ours: MetaGraph, new: Model, theirs: MetaGraph) -> Iterator[Difference]:
    yield from GraphComparison(ours.graph, theirs.graph).differences()
    before, after = ours.proto.signature_def, theirs.proto.signature_def
    for name in sorted({*before, *after}):
        if name in before and name in after:
            subject = Difference("changed", "signature", name)
            yield from changed_fields(subject, _signature_fields(before[name]), _signature_fields(after[name]))
        else:
            yield Difference("removed" if name in before else "added", "signature", name)
    yield from _assets(old, ours, new, theirs)


def _assets(old: Model, ours: MetaGraph, new: Model, theirs: MetaGraph) -> Iterator[Difference]:
    """Those that the graphs name, and between two SavedModels all others too."""
    before, after = set(ours.assets.values()), set(theirs.assets.values())
    if holds(old, Holds.STATE) and holds(new, Holds.STATE):
        for names, model in ((before, old), (after, new)):
            names.update(name.partition("/")[2] for name in model._origin.side_files.under(ASSETS).readable())
    for name in sorted(before | after):
        if name not in before & after:
            yield Difference("removed" if name in before else "added", "asset", name)
            continue
        first, second = (model._origin.side_files.asset(name) for model in (old, new))
        if (first or second) and not (first and second and first.has_same_content(second)):
            yield Difference("changed", "asset", name, "content")


def not_compared(old: Model, new: Model) -> str | None:
    """What both models lack, and so may differ in unseen."""
    has_variables = any(meta.graph.select(op=kinds.VARIABLE) for model in (old, new) for meta in model.meta_graphs)
    if has_variables and old.variables is None and new.variables is None:
        return "the weights were not compared, because no checkpoint was found"
    for meta in old.meta_graphs:
        for name in meta.assets.values():
            if not any(asset_place(name) in model._origin.side_files.entries for model in (old, new)):
                return f"the asset {quoted(name)} was not compared, because it is missing"
    return None


def _signature_fields(signature: SignatureDef) -> dict[str, Field]:
    fields = {"method name": Field(signature.method_name, signature.method_name or "none")}
    for side, infos in (("input", signature.inputs), ("output", signature.outputs)):
        for key, info in sorted(infos.items()):
            for part, name in components(key, info).items():
                fields[f"{side} {part}"] = Field(parse_input(name), name)
            fields[f"type of {side} {key}"] = Field(info.dtype, str(dtypes.from_enum(info.dtype)))
            if info.HasField("tensor_shape") and not info.tensor_shape.unknown_rank:
                fields[f"shape of {side} {key}"] = attr_field("", AttrValue(shape=info.tensor_shape))
            if info.HasField("composite_tensor"):
                spec = binary.encode(info.composite_tensor.type_spec)
                fields[f"structure of {side} {key}"] = Field(spec, "a composite tensor")
    for key, tensor in sorted(signature.defaults.items()):
        fields[f"default of {key}"] = attr_field("", AttrValue(tensor=tensor))
    return fields


def _weights(old: Model, new: Model) -> Iterator[Difference]:
    """The values of variables. A constant is compared as a node, and here only with a variable of its name."""
    old_names, new_names = (list(model.variables or ()) for model in (old, new))
    if not old_names and not new_names:
        return
    ours, theirs = old.weights, new.weights
    partners = {name: name for name in [*old_names, *new_names] if name in ours and name in theirs}
    if old.variables is not None and new.variables is not None:
        # Two files may spell one checkpoint entry in two ways.
        partners = {name: name for name in set(old_names) & set(new_names)}
        by_key = {new.variables.key(name): name for name in new_names if name not in partners}
        for name in old_names:
            if name not in partners and (key := old.variables.key(name)) in by_key:
                partners[name] = by_key[key]
    for name in sorted({*old_names, *partners}):
        if name not in partners:
            yield Difference("removed", "weight", name, detail=_described(ours, name))
        elif found := change(_values(ours, name), _values(theirs, partners[name])):
            yield Difference("changed", "weight", name, detail=found[0], largest_change=found[1])
    for name in sorted(set(new_names) - set(partners.values())):
        yield Difference("added", "weight", name, detail=_described(theirs, name))


def _values(weights: Weights, name: str) -> Values:
    return Values.of_array(weights[name], weights.spec(name).dtype)


def _described(weights: Weights, name: str) -> str:
    return "".join(map(str, weights.spec(name)))
