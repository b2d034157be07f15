"""From whatever path a user gives to the checkpoint that it means.

A prefix is a string, not a Path, because it may end in a separator: `model/` has `model/.index`.
"""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath

from graphdef.errors import FormatError, GraphError, InvalidArgumentError, NotFoundError, listed, located, quoted
from graphdef.files import PinnedFile, StrPath, inside, read_file, read_head, shown
from graphdef.model.checkpoint.base import Checkpoint
from graphdef.model.checkpoint.bundle import DATA_NAME, Bundle, index_path
from graphdef.model.checkpoint.table import is_table
from graphdef.model.checkpoint.v1 import SHARD_NAME, V1Checkpoint
from graphdef.proto.messages import CheckpointState

_STATE_FILE = "checkpoint"
_STATE_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#.*\n)*+(?:all_)?model_checkpoint_paths?\s*:")
_SHARD_PATTERN = re.compile(r"-\?{5}-of-(?:\?{5}|[0-9]{5})\Z")  # how a state file names V1 shards


def open_checkpoint(prefix: StrPath) -> Checkpoint:
    """Read the index. Weights are read when they are asked for."""
    prefix = os.fspath(prefix)
    return Bundle(prefix) if os.path.lexists(index_path(prefix)) else V1Checkpoint(prefix)


def find_prefix(path: Path) -> str | None:
    """The prefix meant by a prefix, by any file of a checkpoint or by its folder. None if there is no checkpoint."""
    if os.path.isfile(path):
        return _owner(path) or (_named_by_state(path) if _starts_as_state(path) else None)
    if os.path.isfile(path / _STATE_FILE) and not is_table(path / _STATE_FILE):
        return _named_by_state(path / _STATE_FILE)
    return _only_one_in(path) or as_prefix(path.parent, path.name)


def as_prefix(folder: Path, name: str) -> str | None:
    """The checkpoint of exactly this name, if there is one."""
    name = _SHARD_PATTERN.sub("", name)
    candidates = (
        folder / other
        for other in _names_in(folder)
        if other in (name, f"{name}.index") or ((shard := SHARD_NAME.fullmatch(other)) and shard["prefix"] == name)
    )
    prefix = _joined(folder, name)
    return prefix if any(os.path.isfile(file) and _owner(file) == prefix for file in candidates) else None


def latest_step(folder: Path, name: str) -> str | None:
    """The checkpoint that the folder's state file selects, if it is a step of `name`, as `name-100` is."""
    try:
        prefix = _named_by_state(folder / _STATE_FILE) if os.path.isfile(folder / _STATE_FILE) else None
    except GraphError:
        return None
    return prefix if prefix and re.fullmatch(rf"{re.escape(_joined(folder, name))}-[0-9]+", prefix) else None


def _joined(folder: Path, name: str) -> str:
    return str(folder / name) if name else os.path.join(folder, "")


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _owner(file: Path) -> str | None:
    """The checkpoint that a file is part of."""
    if data := DATA_NAME.fullmatch(file.name):
        prefix = _joined(file.parent, data[1])
        return prefix if os.path.isfile(index_path(prefix)) else None
    if file.name.endswith(".index"):
        # With shards beside it, it is an index even if damaged, and opening it will say how.
        name, shards = file.name.removesuffix(".index"), map(DATA_NAME.fullmatch, _names_in(file.parent))
        is_index = is_table(file) or any(shard and shard[1] == name for shard in shards)
        return _joined(file.parent, name) if is_index else None
    if not is_table(file):
        return None
    shard = SHARD_NAME.fullmatch(file.name)
    if shard is None:
        return str(file)
    prefix = _joined(file.parent, shard["prefix"])
    is_taken = os.path.isfile(prefix) or os.path.lexists(index_path(prefix))  # it would open as something else
    return str(file) if is_taken else prefix


def _prefixes_in(folder: Path) -> list[str]:
    owners = {_owner(folder / name) for name in _names_in(folder) if os.path.isfile(folder / name)}
    return sorted(filter(None, owners))


def _only_one_in(folder: Path) -> str | None:
    prefixes = _prefixes_in(folder)
    if len(prefixes) > 1:
        names = listed(map(os.path.basename, prefixes))
        raise InvalidArgumentError(f"{shown(folder)} holds several checkpoints: {names}. Name one of them")
    return prefixes[0] if prefixes else None


def _starts_as_state(file: Path) -> bool:
    return bool(_STATE_START.match(read_head(file, 1 << 12)))


def _named_by_state(file: Path) -> str:
    """No other checkpoint ever stands in for the one that it names."""
    from graphdef.proto.text_reader import parse

    folder = file.parent
    try:
        with located(shown(file)):
            stored: str = parse(CheckpointState, read_file(inside(folder, file.name))).model_checkpoint_path
            if not stored or "\0" in stored:
                raise FormatError("it names no checkpoint")
            for *folders, name in _places(folder, stored):
                if prefix := as_prefix(inside(folder, Path(*folders)), name):
                    return prefix
            raise NotFoundError(f"it selects {quoted(stored)}, which is gone")
    except GraphError as error:
        there = _prefixes_in(folder)
        advice = f"Name one of those that are there: {listed(there)}" if there else "The folder holds no checkpoint"
        error.args = (f"{error}. {advice}",)
        raise


def _places(folder: Path, stored: str) -> list[list[str]]:
    """Where in the folder a stored path may lead, as folders and a name, the likeliest first."""
    parts, real_folder = re.split(r"[/\\]", stored), Path(os.path.realpath(folder))
    if parts[-1] == ".":  # the prefix `model/`, made relative to its folder
        parts[-1] = ""
    if not PureWindowsPath(stored).anchor:
        return [parts]
    if os.path.isabs(stored):
        parent = Path(os.path.realpath(os.path.dirname(stored)))
        if parent.is_relative_to(real_folder):
            return [[*parent.relative_to(real_folder).parts, parts[-1]]]
    # The folder was moved or copied. If it has kept its name, that says where the path enters it.
    starts = [at + 1 for at, part in enumerate(parts[:-1]) if part == real_folder.name] or range(1, len(parts))
    places = [parts[start:] for start in starts[-16:]]
    if os.path.isabs(stored) and (os.path.lexists(index_path(stored)) or os.path.isfile(stored)):
        places = [place for place in places if _is_copy_of(stored, _joined(Path(folder, *place[:-1]), place[-1]))]
        if not places:
            raise InvalidArgumentError(f"it selects {quoted(stored)}, which is outside the folder")
    return places


def _is_copy_of(original: str, prefix: str) -> bool:
    """An index has the checksum of every tensor. A V1 checkpoint is its own index."""
    files = [Path(each if os.path.isfile(original) else index_path(each)) for each in (original, prefix)]
    return all(map(os.path.isfile, files)) and PinnedFile(files[0]).has_same_content(PinnedFile(files[1]))
