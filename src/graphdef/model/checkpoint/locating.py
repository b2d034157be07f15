"""From whatever path a user gives to the checkpoint that it means."""

from __future__ import annotations

import os
import re
from pathlib import Path

from graphdef.errors import FormatError, InvalidArgumentError, listed
from graphdef.model.checkpoint.base import Checkpoint
from graphdef.model.checkpoint.bundle import Bundle, index_path
from graphdef.model.checkpoint.table import is_table
from graphdef.model.checkpoint.v1 import SHARD_NAME, V1Checkpoint
from graphdef.model.files import os_errors, shown
from graphdef.proto import NodeDef

_STATE_FILE = "checkpoint"
_STATE_BYTES = 1 << 16
_LATEST = re.compile(rb"""^[ \t]*model_checkpoint_path[ \t]*:[ \t]*(".*"|'.*')""", re.MULTILINE)
_DATA_NAME = re.compile(r"(.+)\.data-[0-9]{5}-of-[0-9]{5}", re.DOTALL)
_SHARD_PATTERN = re.compile(r"-\?{5}-of-(?:\?{5}|[0-9]{5})\Z")  # how a state file names V1 shards


def open_checkpoint(prefix: Path) -> Checkpoint:
    """Read the index and map the shards."""
    is_bundle = os.path.lexists(index_path(prefix))
    return Bundle(prefix) if is_bundle else V1Checkpoint(prefix)


def find_prefix(path: Path) -> Path | None:
    """The prefix meant by a prefix, by any file of a checkpoint or by its folder. None if there is no checkpoint."""
    if os.path.isfile(path):
        return _owner(path) or _named_by_state(path)
    if os.path.isdir(path):
        return _named_by_state(path / _STATE_FILE) or _only_one_in(path) or _as_prefix(path)
    return _as_prefix(path)


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _owner(file: Path) -> Path | None:
    """The checkpoint that a file is part of."""
    if data := _DATA_NAME.fullmatch(file.name):
        prefix = file.parent / data[1]
        return prefix if os.path.isfile(index_path(prefix)) else None
    if file.suffix == ".index":
        # With shards beside it, it is an index even if damaged, and opening it will say how.
        shards = (_DATA_NAME.fullmatch(name) for name in _names_in(file.parent))
        is_index = is_table(file) or any(shard and shard[1] == file.stem for shard in shards)
        return file.with_suffix("") if is_index else None
    if not is_table(file):
        return None
    shard = SHARD_NAME.fullmatch(file.name)
    if shard is None:
        return file
    prefix = file.parent / shard["prefix"]
    is_taken = os.path.isfile(prefix) or os.path.lexists(index_path(prefix))  # it would open as something else
    return file if is_taken else prefix


def _as_prefix(path: Path) -> Path | None:
    name = _SHARD_PATTERN.sub("", path.name)
    candidates = (
        path.parent / other
        for other in _names_in(path.parent)
        if other in (name, f"{name}.index") or ((shard := SHARD_NAME.fullmatch(other)) and shard["prefix"] == name)
    )
    owners = {_owner(file) for file in candidates if os.path.isfile(file)}
    return path.parent / name if path.parent / name in owners else None


def _only_one_in(folder: Path) -> Path | None:
    owners = {_owner(folder / name) for name in _names_in(folder) if os.path.isfile(folder / name)}
    prefixes = sorted(filter(None, owners))
    if len(prefixes) > 1:
        names = listed(prefix.name for prefix in prefixes)
        raise InvalidArgumentError(f"{shown(folder)} holds several checkpoints: {names}. Name one of them")
    return prefixes[0] if prefixes else None


def _named_by_state(file: Path) -> Path | None:
    if not os.path.isfile(file):
        return None
    with os_errors("read", file), file.open("rb") as stream:
        text = stream.read(_STATE_BYTES)
    latest = _LATEST.search(text) if b"\0" not in text else None
    if latest is None:
        return None
    from graphdef.proto.text_reader import parse

    try:
        stored: str = parse(NodeDef, b"name: " + latest[1]).name  # any string field serves to undo the escapes
    except FormatError:
        return None
    # The folder in it is that of the machine which trained the model, and a model may not lead us elsewhere.
    name = re.split(r"[/\\]", stored)[-1]
    named = _as_prefix(file.parent / name) if name not in ("", ".", "..") else None
    return named or _only_one_in(file.parent)
