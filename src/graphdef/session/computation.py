"""Running one computation of a model, with inputs and outputs by key."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphdef.errors import InvalidArgumentError, NotFoundError, did_you_mean, listed, quoted
from graphdef.ir.names import parse_input
from graphdef.ir.output import Output
from graphdef.model import files
from graphdef.model.arrays import load_arrays
from graphdef.model.model import Model
from graphdef.model.selection import TensorSpec, are_at_top_level, computation_of, default_signature, select
from graphdef.model.signatures import Signature
from graphdef.rewrite.inlining import inline_within
from graphdef.session.feeding import declared
from graphdef.session.session import Session


def read_feeds(specs: Iterable[str]) -> dict[str, Any]:
    """Each is an `.npz` file, `key=file.npy`, `key=JSON`, or `key=@file` for a file's bytes as one string."""
    feeds: dict[str, Any] = {}
    for spec in specs:
        key, equals, text = spec.partition("=")
        if not equals or (spec.endswith(".npz") and Path(spec).is_file()):
            arrays = load_arrays(Path(spec))
            if not isinstance(arrays, dict):
                raise InvalidArgumentError(f"{files.shown(spec)} holds one array; say which input it is: KEY={spec}")
            feeds |= arrays
        elif text.startswith("@"):
            feeds[key] = RawBytes(files.read_file(Path(text[1:])))
        elif text.endswith(".npy"):
            feeds[key] = load_arrays(Path(text))
        else:
            try:
                feeds[key] = json.loads(text.lower() if text in ("True", "False") else text)
            except (ValueError, RecursionError):
                raise InvalidArgumentError(
                    f"The value for {quoted(key)} is not JSON, an .npy file or @file; a string needs double quotes"
                ) from None
    return feeds


class RawBytes(bytes):
    """A file's content: one string, which fills a batch of one if the input is a batch."""


def opened_up(model: Model, signature: str | None, *specs: TensorSpec) -> Model:
    """The model, or if some of the names can only be inside functions, a copy with the signature's calls inlined."""
    name = default_signature(model.meta) if signature is None else signature
    if are_at_top_level(model.meta, name, *specs):
        return model
    model = model.copy()
    inline_within(model.graph, computation_of(model.meta, name))
    return model


def feeds_for(model: Model, ends: Signature, feeds: Mapping[str, Any]) -> dict[Output, Any]:
    """Feeds by tensor, from feeds by key or by any tensor's name."""
    by_tensor = {}
    for key, value in feeds.items():
        if key not in ends.inputs and parse_input(key)[0] not in model.graph:
            hint = did_you_mean(key, ends.inputs) or f" The inputs are {listed(ends.inputs, 20)}"
            raise NotFoundError(f"There is no input {quoted(key)}.{hint}")
        tensor = ends.inputs[key] if key in ends.inputs else model.graph.tensor(key)
        if isinstance(value, RawBytes):
            shape = declared(tensor)
            value = np.full([1] * len(shape) if shape else [], None, dtype=object)
            value.fill(bytes(feeds[key]))
        by_tensor[tensor] = value
    return by_tensor


def run_computation(
    model: Model,
    feeds: Mapping[str, Any],
    targets: Iterable[str] = (),
    *,
    signature: str | None = None,
    inputs: TensorSpec = None,
    outputs: TensorSpec = None,
    backend: str = "numpy",
    providers: Iterable[str] | None = None,
    threads: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The results by key. `targets` run first, by themselves."""
    model = opened_up(model, signature, inputs, outputs)
    ends, session = (
        select(model.meta, signature, inputs, outputs),
        Session(model, backend, providers=providers, threads=threads),
    )
    given = feeds_for(model, ends, feeds)
    if targets := list(targets):
        session.run((), given, targets, **options)
    return dict(session.run(dict(ends.outputs), given, **options))
