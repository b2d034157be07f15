"""The commands that look at a model."""

from __future__ import annotations

from dataclasses import asdict

import click

from graphdef.cli import options
from graphdef.errors import InvalidArgumentError, counted, printable
from graphdef.model.files import shown
from graphdef.model.loading import load


@click.command()
@click.argument("model")
@options.loading
@options.as_json
def info(model: str, tags: list[str] | None, checkpoint: str | None, as_json: bool) -> None:
    """Show what is in a model: inputs, outputs, ops and parameters."""
    from graphdef.reports.info import format_info, info

    report = info(load(model, tags=tags, checkpoint=checkpoint))
    if as_json:
        options.print_json(report)
    else:
        click.echo(format_info(report))


@click.command()
@click.argument("model")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--allow-custom-ops", is_flag=True, help="Accept ops that TensorFlow does not have.")
@options.loading
@options.as_json
def check(
    model: str, strict: bool, allow_custom_ops: bool, tags: list[str] | None, checkpoint: str | None, as_json: bool
) -> None:
    """List every problem of a model. Exit 1 if TensorFlow would refuse it."""
    from graphdef.reports.check import check

    problems = check(load(model, tags=tags, checkpoint=checkpoint), allow_custom_ops=allow_custom_ops)
    errors = sum(problem.severity == "error" for problem in problems)
    summary = f"{shown(model)}: {counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}"
    if as_json:
        options.print_json({"problems": [asdict(problem) for problem in problems]})
    else:
        for problem in problems:
            click.echo(printable(str(problem)))
    if errors or (strict and problems):
        raise InvalidArgumentError(f"{summary}; the first is {problems[0].text}")
    if not as_json:
        click.echo(summary)


COMMANDS = [info, check]
