"""The commands that write a model."""

from __future__ import annotations

from typing import Any

import click

from graphdef import files
from graphdef.cli import forking, options, tuning
from graphdef.cli.feeds import read_feeds
from graphdef.errors import InvalidArgumentError, printable
from graphdef.model.loading import load
from graphdef.model.model import Model
from graphdef.model.saving import format_of

_ONNX_FLAGS: dict[str, object] = {
    "opset": None,
    "inputs_as_nchw": None,
    "input_shapes": {},
    "bind": (),
    "feeds": (),
    "verify": True,
}
_SIGNATURE_EDITS = ("rename_signature", "rename_key", "add_signature")


def open_for(src: str, dest: str, force: bool, tags: list[str] | None, checkpoint: str | None) -> Model:
    """Refuse a bad DEST before any work is done."""
    format_of(dest)
    files.check_destination(dest, force)
    return load(src, tags=tags, checkpoint=checkpoint)


def write_computation(model: Model, dest: str, force: bool, as_json: bool, **more: Any) -> None:
    """Save a model of one computation, and say how to run it."""
    from graphdef.reports.written import describe_written, format_written

    model.save(dest, overwrite=force)
    report = describe_written(model, dest)
    if as_json:
        options.print_json(report | more)
    else:
        click.echo(format_written(report))


def _write_onnx(model: Model, dest: str, force: bool, as_json: bool, **flags: Any) -> None:
    tuning.for_weights()
    if can_fork := forking.can_fork():
        forking.leave_a_core_free()
    from graphdef.onnx.conversion import Conversion
    from graphdef.reports.optimized import describe_verdict, format_verdict

    flags |= {name: read_feeds(flags[name]) for name in ("bind", "feeds") if name in flags}
    exported, verdict = Conversion(model, **flags, ahead=forking.in_child if can_fork else None).write(dest, force)
    if flags.get("verify", True):
        options.warn_if_unverified(verdict)
    if not as_json:
        click.echo(format_verdict(verdict))
    inputs = {port.name: port.name for port in exported.skeleton.graph.input}
    options.print_written(dest, as_json, inputs=inputs, outputs=exported.output_names, **describe_verdict(verdict))


@click.command()
@options.source_and_destination
@click.option("--text", is_flag=True, default=None, help="Write a .meta file or a SavedModel as text.")
@click.option("--opset", type=int, help="For ONNX: the opset. Default: 18.")
@options.name_list("--inputs-as-nchw", "KEY,...", "For ONNX: images to take with their channels first.")
@options.input_shapes
@options.bindings
@options.verification
@options.computation
@options.as_json
def convert(
    src: str, dest: str, force: bool, text: bool | None, tags: Any, checkpoint: Any, as_json: bool, **choice: Any
) -> None:
    """Change a model's format, losing nothing that DEST can hold.

    DEST ends in .pb, .pbtxt, .meta, .onnx or .npz (weights), or is a folder for a SavedModel. A graph that becomes a
    SavedModel gets a signature from --inputs and --outputs, or from its likely ones. For ONNX, one computation is
    frozen, optimised and verified; --input-shape, --bind, --feed and --no-verify are for that.
    """
    from graphdef.passes.convert import convert

    for_onnx = {name: value for name, unset in _ONNX_FLAGS.items() if (value := choice.pop(name)) != unset}
    if for_onnx and format_of(dest) != "onnx":
        raise click.UsageError("Some of these options are only for a DEST that ends in .onnx.")
    model = open_for(src, dest, force, tags, checkpoint)
    if format_of(dest) == "onnx":
        _write_onnx(model, dest, force, as_json, **choice, **for_onnx)
        return
    convert(model.copy_of_tag_set() if tags else model, dest, **choice).save(dest, overwrite=force, text=text)
    options.print_written(dest, as_json)


@click.command()
@options.source_and_destination
@options.bindings
@options.computation
@options.as_json
def extract(src: str, dest: str, force: bool, tags: Any, checkpoint: Any, as_json: bool, **choice: Any) -> None:
    """Cut out what lies between some inputs and outputs, which may be inside functions.

    A GraphDef cannot hold variables' values, so for a .pb or .pbtxt they become constants.
    """
    from graphdef.passes.convert import for_destination
    from graphdef.passes.extract import extract

    choice["bind"] = read_feeds(choice["bind"])
    model = extract(open_for(src, dest, force, tags, checkpoint), **choice)
    write_computation(for_destination(model, dest), dest, force, as_json)


@click.command()
@options.source_and_destination
@options.bindings
@options.computation
@options.as_json
def freeze(src: str, dest: str, force: bool, tags: Any, checkpoint: Any, as_json: bool, **choice: Any) -> None:
    """Inline functions and turn variables into constants."""
    from graphdef.passes.freeze import freeze

    choice["bind"] = read_feeds(choice["bind"])
    tuning.for_weights()
    write_computation(freeze(open_for(src, dest, force, tags, checkpoint), **choice), dest, force, as_json)


@click.command()
@options.source_and_destination
@options.renaming("--rename", "Rename a node or tensor.")
@options.renaming("--rename-signature", "Rename a signature.")
@options.renaming("--rename-key", "Rename a key, in --signature or in every signature that has it.")
@click.option("--add-signature", metavar="NAME", help="Add a signature of --inputs and --outputs, each KEY=TENSOR.")
@options.name_list("--drop-signature", "NAME", "Remove a signature.")
@options.input_shapes
@click.option("--set-weights", metavar="FILE.npz", multiple=True, help="New values: as for --feed, by weight.")
@click.option("--clear-devices", is_flag=True, help="Remove every device placement.")
@click.option("--set-device", metavar="[PATTERN=]DEVICE", multiple=True, help="Place all nodes, or those that match.")
@click.option("--strip-default-attrs", is_flag=True, help="Leave out attributes that are at their default.")
@options.computation
@options.as_json
def edit(src: str, dest: str, force: bool, tags: Any, checkpoint: Any, as_json: bool, **flags: Any) -> None:
    """Rename; change signatures, input shapes, weights and devices. Edits apply in the order of the options below."""
    from graphdef.passes.edit import edit

    if not any(value for name, value in flags.items() if name not in ("signature", "inputs", "outputs")):
        raise click.UsageError("Say what to edit; --help lists the edits.")
    if (flags["inputs"] or flags["outputs"]) and not flags["add_signature"]:
        raise click.UsageError("--inputs and --outputs go with --add-signature.")
    if format_of(dest) in ("graphdef", "weights") and any(flags[name] for name in _SIGNATURE_EDITS):
        raise InvalidArgumentError(f"{printable(dest)} can hold no signature; write a SavedModel or a .meta file")
    flags["set_weights"] = read_feeds(flags["set_weights"])
    flags["set_device"] = {
        pattern or "*": device for pattern, _, device in (text.rpartition("=") for text in flags["set_device"])
    }
    edit(open_for(src, dest, force, tags, checkpoint), **flags).save(dest, overwrite=force)
    options.print_written(dest, as_json)


COMMANDS = [convert, extract, freeze, edit]
