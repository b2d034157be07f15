"""The command that draws a model."""

from __future__ import annotations

from typing import Any

import click

from graphdef.cli import options
from graphdef.formats.registry import load

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("model")
@click.argument("dest")
@click.option("--force", is_flag=True, help="Replace DEST if it exists.")
@click.option("--depth", type=_POSITIVE, metavar="N", help="Collapse name scopes at this level. Default: what fits.")
@click.option("--around", metavar="NODE", help="Draw one node and what is near it.")
@click.option("--radius", type=_POSITIVE, default=2, metavar="N", help="How many steps --around goes. Default: 2.")
@click.option("--function", metavar="NAME", help="Draw the body of a function.")
@click.option("--signature", metavar="NAME", help="Default: serving_default, or else all.")
@click.option("--all", "show_all", is_flag=True, help="Keep savers, initialisers, gradients, constants and calls.")
@options.loading
@options.as_json
def draw(
    model: str, dest: str, force: bool, tags: list[str] | None, checkpoint: str | None, as_json: bool, **view: Any
) -> None:
    """Draw a model as .svg, .png or .dot."""
    from graphdef.reports.draw.picture import draw

    draw(load(model, tags=tags, checkpoint=checkpoint), dest, overwrite=force, **view)
    options.print_written(dest, as_json)


COMMANDS = [draw]
