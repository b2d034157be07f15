"""Join two models: outputs of the first feed inputs of the second."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from graphdef.errors import InvalidArgumentError, NotFoundError, listed, option, quoted
from graphdef.inference.api import shape_problems
from graphdef.inference.engine import Inferrer
from graphdef.ir.graph import Graph
from graphdef.ir.names import parse_input
from graphdef.ir.output import Output
from graphdef.ir.placeholders import declared_shape
from graphdef.ir.problems import refuse_errors
from graphdef.model.model import Model, as_model, derived
from graphdef.model.selection import select
from graphdef.model.side_files import ASSETS, SideFiles
from graphdef.model.signatures import DEFAULT_SIGNATURE, Signature, Tensors
from graphdef.passes.cutting import prune
from graphdef.rewrite.importing import Imported, import_graph, removed_since
from graphdef.schema import release
from graphdef.transforms.freeze import freeze


def merge(
    a: Model | Graph,
    b: Model | Graph,
    *,
    connect: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    prefix_a: str = "",
    prefix_b: str = "",
) -> Model:
    """A new, frozen model with the inputs of `a`, the outputs of `b`, and whatever is left unconnected.

    `connect` maps outputs of `a` to inputs of `b`, by key or by tensor name. By default, one output goes to one
    input, or else those with equal keys are joined. Names in `b` give way where they clash.
    """
    named = list(connect.items() if isinstance(connect, Mapping) else connect or ())
    head, tail = _frozen(as_model(a), [output for output, _ in named]), freeze(b)
    (head_ends,), (tail_ends,) = head.signatures.values(), tail.signatures.values()
    pairs = [
        (_port(head_ends.outputs, output, "first", "output"), _port(tail_ends.inputs, input, "second", "input"))
        for output, input in named or _obvious_connections(head_ends, tail_ends).items()
    ]
    facts, sources = Inferrer().infer(head.graph), {input: output for output, input in pairs}
    for output, input in pairs:
        if sources[input] is not output:
            raise InvalidArgumentError(
                f"{quoted(input.name)} cannot take both {quoted(output.name)} and {quoted(sources[input].name)}"
            )
        if not facts.of(output).shape.is_compatible_with(declared_shape(input.node)):
            raise InvalidArgumentError(
                f"{quoted(output.name)} has the shape {facts.of(output).shape}, "
                f"but {quoted(input.name)} takes {declared_shape(input.node)}"
            )

    graph = Graph(head.graph.ops.copy())
    limits = [version - 1 for model in (head, tail) if (version := removed_since(model.graph))]
    graph.versions.producer = min([release.GRAPH_VERSION, *limits])
    front = import_graph(graph, head.graph, prefix=prefix_a)
    wiring = {input.name: front.tensor(output.name) for output, input in pairs}
    back = import_graph(graph, tail.graph, prefix=prefix_b, input_map=wiring)

    joined = {tensor for pair in pairs for tensor in pair}
    ends = Signature(
        _ports((front, head_ends.inputs, set()), (back, tail_ends.inputs, joined)),
        _ports((back, tail_ends.outputs, set()), (front, head_ends.outputs, joined)),
    )
    init = [part.nodes[node.name] for model, part in ((head, front), (tail, back)) for node in model.meta.init_ops]
    prune(graph, [*ends.inputs.values(), *ends.outputs.values(), *init])
    refuse_errors(shape_problems(graph))

    result, filenames = _with_assets_of_both(head, tail, graph)
    templates = [model.meta.proto.signature_def[name] for model in (head, tail) for name in model.signatures]
    result.signatures.assign(DEFAULT_SIGNATURE, ends, templates)
    facts, outputs = Inferrer().infer(graph), Tensors(result.meta, DEFAULT_SIGNATURE, "outputs")
    for key, tensor in ends.outputs.items():
        if key in outputs.stored_keys():
            outputs.state_shape(key, facts.of(tensor).shape)
    for model, part in ((head, front), (tail, back)):
        for name, filename in model.meta.assets.items():
            result.meta.add_asset(part.tensor(name), filenames[filename] if model is tail else filename)
    if init:
        for node in init:
            graph.rename(node, graph.new_name("init_tables"))
        result.meta.set_init_op(graph.add_op("NoOp", name=graph.unique_name("init_all_tables"), control_inputs=init))
    return result


def _with_assets_of_both(head: Model, tail: Model, graph: Graph) -> tuple[Model, dict[str, str]]:
    """Also the new name of each asset of the second model. If any would clash, they go in a folder of their own."""
    ours, theirs = (model._origin.side_files.under(ASSETS).entries for model in (head, tail))
    folder = ""
    while any(f"{ASSETS}/{folder}{name.partition('/')[2]}" in ours for name in theirs if name != ASSETS):
        folder += "second/"
    moved = {f"{ASSETS}/{folder}{name.partition('/')[2]}": entry for name, entry in theirs.items() if name != ASSETS}
    result = derived(head, graph)  # requests to warm up the first model have the inputs of the whole
    side_files = SideFiles({**result._origin.side_files.entries, **moved})
    result._origin = replace(
        (result if head.meta.assets or not tail.meta.assets else tail)._origin,
        side_files=side_files,
        warmed_up=result._origin.warmed_up,
    )
    return result, {filename: folder + filename for filename in tail.meta.assets.values()}


def _frozen(model: Model, wanted: list[str]) -> Model:
    """An output to connect may be any tensor, not only one of the usual outputs."""
    usual = select(model.meta).outputs
    names = {tensor.name for tensor in usual.values()}
    are_usual = all(name in usual or "{}:{}".format(*parse_input(name)) in names for name in wanted)
    return freeze(model) if are_usual else freeze(model, outputs=wanted)


def _obvious_connections(head: Signature, tail: Signature) -> dict[str, str]:
    if len(head.outputs) == len(tail.inputs) == 1:
        return dict(zip(head.outputs, tail.inputs))
    if shared := [key for key in head.outputs if key in tail.inputs]:
        return dict(zip(shared, shared))
    raise InvalidArgumentError(
        f"Say what to join with {option('connect')}: the outputs are {listed(head.outputs)}, "
        f"and the inputs are {listed(tail.inputs)}"
    )


def _port(ports: Mapping[str, Output], name: str, model: str, side: str) -> Output:
    by_name = {(tensor.node.name, tensor.index): tensor for tensor in ports.values()}
    tensor = ports[name] if name in ports else by_name.get(parse_input(name))
    if tensor is None:
        raise NotFoundError(f"The {model} model has no {side} {quoted(name)}; it has {listed(ports)}")
    return tensor


def _ports(*sides: tuple[Imported, Mapping[str, Output], set[Output]]) -> dict[str, Output]:
    """A key that is a tensor's name follows the tensor. One that is taken gets a suffix."""
    ports: dict[str, Output] = {}
    for part, tensors, left_out in sides:
        for key, tensor in tensors.items():
            if tensor not in left_out:
                new = part.tensor(tensor.name)
                key = new.name if key == tensor.name else key
                while key in ports:
                    key += "_1"
                ports[key] = new
    return ports
