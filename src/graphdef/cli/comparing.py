"""The command that compares two models."""

from __future__ import annotations

from dataclasses import asdict

import click

from graphdef.cli import options
from graphdef.errors import InvalidArgumentError, counted
from graphdef.files import shown
from graphdef.formats.registry import load


@click.command()
@click.argument("a")
@click.argument("b")
@options.name_list("--tags", "TAG,...", "Compare only this tag set. Default: all.")
@click.option("--checkpoint-a", metavar="PREFIX", help="The weights of A. Default: those beside it.")
@click.option("--checkpoint-b", metavar="PREFIX", help="The weights of B. Default: those beside it.")
@options.as_json
def diff(
    a: str, b: str, tags: list[str] | None, checkpoint_a: str | None, checkpoint_b: str | None, as_json: bool
) -> None:
    """List what changed from one model to another. Exit 1 if they differ."""
    from graphdef.reports.diff.models import diff, not_compared

    old, new = load(a, checkpoint=checkpoint_a), load(b, checkpoint=checkpoint_b)
    differences, gap = diff(old, new, tags=tags), not_compared(old, new)
    if as_json:
        options.print_json({"differences": [asdict(difference) for difference in differences], "not_compared": gap})
    else:
        click.echo("\n".join(map(str, differences)) or (f"the graphs are the same; {gap}" if gap else "no differences"))
    if differences:
        raise InvalidArgumentError(f"{shown(a)} and {shown(b)} differ: {counted(len(differences), 'difference')}")


COMMANDS = [diff]
