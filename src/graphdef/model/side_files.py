"""A model's assets, and its other files that are neither graph nor weights."""

from __future__ import annotations

import os
import posixpath
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from graphdef import files
from graphdef.errors import GraphError, GraphWarning, InvalidArgumentError, quoted
from graphdef.files import PinnedFile

ASSETS, EXTRA_ASSETS = "assets", "assets.extra"

Entry = PinnedFile | GraphError | None
"""A file, the reason why it cannot be read, or None for a folder. A model opens in spite of such a reason."""


@dataclass(frozen=True)
class SideFiles:
    """As they were when the model was opened, by their place in a SavedModel's folder, as in `assets/words.txt`."""

    entries: Mapping[str, Entry] = field(default_factory=dict)

    @classmethod
    def pin(
        cls, folder: Path, names: Iterable[str], place: str = "", skips: Callable[[str], bool] = lambda name: False
    ) -> SideFiles:
        """Those of `names` that are in `folder`, with all below them. `place` is where the folder itself belongs."""
        entries: dict[str, Entry] = {}
        top = frozenset([os.path.realpath(folder)])
        pending = [(name, top) for name in names if os.path.lexists(folder / name)]
        while pending:
            name, above = pending.pop()
            if skips(name):
                continue
            key = posixpath.join(place, name)
            try:
                path = files.inside(folder, name)
                if not path.is_dir():
                    entries[key] = PinnedFile(path)
                elif (real := os.path.realpath(path)) in above:
                    raise InvalidArgumentError(f"The link {quoted(name)} leads to a folder that holds it")
                else:
                    with files.os_errors("read", path):
                        pending += [(f"{name}/{child}", above | {real}) for child in os.listdir(path)]
                    entries[key] = None
            except GraphError as error:
                entries[key] = error.with_traceback(None)
        files.keep_small(entry for entry in entries.values() if isinstance(entry, PinnedFile))
        return cls(dict(sorted(entries.items())))

    def find(self, name: str) -> PinnedFile | None:
        for place in (name, *map(Path.as_posix, Path(name).parents)):
            if isinstance(entry := self.entries.get(place), GraphError):
                raise type(entry)(*entry.args)
        return entry if isinstance(entry := self.entries.get(name), PinnedFile) else None

    def asset(self, filename: str) -> PinnedFile | None:
        return self.find(asset_place(filename))

    def under(self, *places: str) -> SideFiles:
        wanted = set(places)
        return self.where(lambda name: name in wanted or not wanted.isdisjoint(map(Path.as_posix, Path(name).parents)))

    def where(self, keeps: Callable[[str], bool]) -> SideFiles:
        return SideFiles({name: entry for name, entry in self.entries.items() if keeps(name)})

    def readable(self) -> dict[str, PinnedFile]:
        """The files, without the folders. Raises if one cannot be read."""
        return {name: file for name in self.entries if (file := self.find(name))}

    def named_assets(self, filenames: Iterable[str]) -> SideFiles:
        """These assets, each a file or a folder, with a warning for each that is missing."""
        places = {asset_place(filename): filename for filename in filenames}
        for place, filename in sorted(places.items()):
            if not self.find(place) and place not in self.entries:
                warnings.warn(f"The asset {quoted(filename)} is missing, so the result lacks it too", GraphWarning, 2)
        return self.under(*places)

    def copy_into(self, folder: Path) -> None:
        for name in self.entries:
            if file := self.find(name):
                file.copy_to(folder / name)
            else:
                (folder / name).mkdir(parents=True, exist_ok=True)


def asset_place(filename: str) -> str:
    if Path(filename).anchor or ".." in Path(filename).parts or "\0" in filename:
        raise InvalidArgumentError(f"The asset {quoted(filename)} leads out of the model's folder of assets")
    return Path(ASSETS, filename).as_posix()


def safe_asset_places(filenames: Iterable[str]) -> list[str]:
    """As `asset_place`, passing over those that lead out."""
    places = []
    for filename in filenames:
        try:
            places.append(asset_place(filename))
        except InvalidArgumentError:
            continue
    return places
