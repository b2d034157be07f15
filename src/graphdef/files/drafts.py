"""Every write goes to a hidden draft, which takes the destination's place only when it is whole and on the disk."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from graphdef.errors import InvalidArgumentError, option
from graphdef.files import system
from graphdef.files.paths import StrPath, as_path, os_errors, shown
from graphdef.files.pinning import keep_pinned
from graphdef.files.replacing import NEW, Replacement

_WRITE_BEHIND_BYTES = 4 << 20
_IN_USE = "lock"
_DRAFT_NAME = re.compile(r"\.(.+)\.(?:[0-9a-f]{8}|lock)\.tmp", re.DOTALL)


class Draft:
    """Make the destination at `path`, and any files that go with it beside that."""

    def __init__(self, root: Path, target: Path, is_folder: bool, overwrite: bool) -> None:
        self._root, self._target, self._is_folder, self._overwrite = root, target, is_folder, overwrite
        self.folder, self.real_folder = root / NEW, target if is_folder else target.parent
        """Where the files are made, and where they will go. The names below are relative to both."""
        self.path = self.folder if is_folder else self.folder / target.name
        self.entry_points = [] if is_folder else [target.name]
        """The files by which the others are opened, the chief one first. They go out first and come in last."""
        self.obsolete: list[str] = []
        """Files of the model being replaced, which go even if no new one has their name."""

    def _commit(self) -> None:
        made = [file.relative_to(self.folder).as_posix() for file in _files_in(self.folder)]
        if self._is_folder and not (self._overwrite and os.path.lexists(self._target)):
            system.rename_exclusively(self.folder, self._target)
            return
        for name in made:
            self._check_place(name)
        leaving = [name for name in dict.fromkeys([*made, *self.obsolete]) if self._is_occupied(name)]
        if leaving and not self._overwrite:
            raise _exists(self.real_folder / leaving[0])
        self._inherit_access(made, leaving)
        keep_pinned(self.real_folder / name for name in leaving)
        if not self._is_folder and len(made) == 1 and leaving in ([], made):
            (os.replace if self._overwrite else system.rename_exclusively)(self.path, self._target)
        elif not (self._can_swap_folders(leaving) and system.exchange(self.folder, self._target)):
            self._replace_one_by_one(made, leaving)

    def _is_occupied(self, name: str) -> bool:
        """By a file or a link that is really in the folder."""
        path = self.real_folder / name
        is_here = not any((self.real_folder / parent).is_symlink() for parent in Path(name).parents[:-1])
        return is_here and (path.is_symlink() or path.is_file())

    def _check_place(self, name: str) -> None:
        path = self.real_folder / name
        for parent in (self.real_folder / parent for parent in Path(name).parents[:-1]):
            if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
                kind = "a link, and other models may use what it leads to" if parent.is_symlink() else "no folder"
                raise InvalidArgumentError(f"Cannot write {shown(path)}: {shown(parent)} is {kind}")
        if path.exists() and not self._is_occupied(name):
            raise _in_the_way(path)

    def _inherit_access(self, made: list[str], leaving: list[str]) -> None:
        """A file takes after the one of its name, or else after a sibling that goes, as an old shard does."""
        gone = {Path(name).parent: name for name in sorted(set(leaving) - set(made))}
        for name in made:
            old = name if (self.real_folder / name).is_file() else gone.get(Path(name).parent)
            if old is not None and (self.real_folder / old).is_file():
                _copy_access(self.real_folder / old, self.folder / name)

    def _can_swap_folders(self, leaving: list[str]) -> bool:
        """One step is better than several, if the old folder holds nothing that must stay."""
        if not self._is_folder or self._root.parent == self._target or _is_working_folder(self._target):
            return False
        names = {*leaving, *(parent.as_posix() for name in leaving for parent in Path(name).parents)}
        folders = [self._target]
        for path in self._target.rglob("*"):
            relative = path.relative_to(self._target)
            is_folder = path.is_dir() and not path.is_symlink()
            if relative.as_posix() not in names and not (is_folder and (self.folder / relative).is_dir()):
                return False
            folders += [path] * is_folder
        for folder in folders:
            if (twin := self.folder / folder.relative_to(self._target)).is_dir():
                _copy_access(folder, twin)
        return True

    def _replace_one_by_one(self, made: list[str], leaving: list[str]) -> None:
        ranks = {name: rank for rank, name in enumerate(self.entry_points)}
        outgoing, incoming = (sorted(names, key=lambda name: ranks.get(name, len(ranks))) for names in (leaving, made))
        replacement = Replacement(self._root, self.real_folder, outgoing, incoming[::-1])
        try:
            replacement.carry_out()
        except BaseException:
            replacement.undo()
            raise
        for name in leaving:
            for parent in Path(name).parents[:-1]:
                if not (self.folder / parent).is_dir():
                    with suppress(OSError):
                        (self.real_folder / parent).rmdir()


def check_destination(path: StrPath, overwrite: bool) -> None:
    """Refuse before any work is done. What a killed write left there is put right first."""
    target = _resolved(path)
    with os_errors("write", path):
        _clear_stale_drafts(target)
    if not overwrite and os.path.lexists(path):
        raise _exists(Path(path))


@contextmanager
def staged(path: Path, overwrite: bool = True, *, has_siblings: bool = False) -> Iterator[Draft]:
    """A draft of a file. A link stays a link, unless the file `has_siblings`, which are looked for beside its name."""
    target = _resolved(path.parent) / path.name if has_siblings else _resolved(path)
    with os_errors("write", path):
        if target.exists() and not target.is_file():
            raise _in_the_way(path)
        with _staged(target, target.parent, False, overwrite) as draft:
            yield draft


@contextmanager
def staged_folder(path: Path, overwrite: bool = True) -> Iterator[Draft]:
    """A draft of a folder. Of an existing one, only the files that are made anew or named obsolete are replaced."""
    target = _resolved(path)
    with os_errors("write", path):
        if target.exists() and not target.is_dir():
            raise InvalidArgumentError(f"Cannot write {shown(path)}: a file of that name is in the way")
        is_walled_in = target.is_dir() and (os.path.ismount(target) or not os.access(target.parent, os.W_OK))
        with _staged(target, target if is_walled_in else target.parent, True, overwrite) as draft:
            yield draft


@contextmanager
def _staged(target: Path, home: Path, is_folder: bool, overwrite: bool) -> Iterator[Draft]:
    _clear_stale_drafts(target)
    home.mkdir(parents=True, exist_ok=True)
    root, gate = home / f".{_stem(target)}.{os.urandom(4).hex()}.tmp", _gate(home, target)
    draft = Draft(root, target, is_folder, overwrite)
    with ExitStack() as in_use:
        in_use.callback(_remove_unless_needed, root)
        with system.locked(gate):
            root.mkdir(0o700)
            in_use.enter_context(system.locked(root / _IN_USE))
        (root / NEW).mkdir()
        yield draft
        flush(root / NEW)
        with system.locked(gate):
            try:
                draft._commit()
            except FileExistsError as error:
                raise _exists(Path(error.filename)) from None


def _resolved(path: StrPath) -> Path:
    with os_errors("write", path):
        return Path(os.path.realpath(as_path(path)))


def _stem(target: Path) -> str:
    return target.name[:50]  # in UTF-8 too, the name of a draft stays below 255 bytes


def _gate(home: Path, target: Path) -> Path:
    """The lock that writers of one destination hold while they make, clear or commit a draft."""
    return home / f".{_stem(target)}.lock.tmp"


def is_draft(name: str) -> bool:
    return bool(_DRAFT_NAME.fullmatch(name))


def drafts_of(target: Path) -> list[Path]:
    """Those that are ours to clear: beside the destination, or inside it."""
    found = []
    for home in dict.fromkeys((target.parent, target)):
        with suppress(OSError), os.scandir(home) as entries:
            for entry in entries:
                if (match := _DRAFT_NAME.fullmatch(entry.name)) and match[1] == _stem(target):
                    is_ours = not hasattr(os, "geteuid") or entry.stat(follow_symlinks=False).st_uid == os.geteuid()
                    found += [Path(entry.path)] * (is_ours and not entry.is_symlink())
    return found


def _clear_stale_drafts(target: Path) -> None:
    for root in drafts_of(target):
        with system.locked(gate := _gate(root.parent, target)):
            if root == gate or system.may_be_locked(root / _IN_USE):
                continue
            if (replacement := Replacement.interrupted(root)) and not replacement.is_superseded:
                replacement.undo()
            _remove(root)


def _remove_unless_needed(root: Path) -> None:
    """If the old files could not be put back, the draft is all that holds them."""
    replacement = Replacement.interrupted(root)
    if replacement is None or not replacement.holds_old_files:
        _remove(root)


def _remove(root: Path) -> None:
    if root.is_dir():
        shutil.rmtree(root, ignore_errors=True)
    else:
        root.unlink(missing_ok=True)


def _files_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def _is_working_folder(folder: Path) -> bool:
    try:
        return Path.cwd().is_relative_to(folder)
    except OSError:
        return False


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):  # only root may give a file away
            os.chown(new, owner, status.st_gid)
            break
    with suppress(PermissionError):  # some file systems have no modes
        new.chmod(stat.S_IMODE(status.st_mode))


def _exists(path: Path) -> InvalidArgumentError:
    return InvalidArgumentError(f"{shown(path)} exists; give {option('overwrite')} to replace it")


def _in_the_way(path: Path) -> InvalidArgumentError:
    reason = "a folder of that name is in the way" if path.is_dir() else "it is not a regular file"
    return InvalidArgumentError(f"Cannot write {shown(path)}: {reason}")


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Have the disk start on each part while the next is made, so that the final flush has little to wait for."""
    with path.open("wb") as file:
        written = started = 0
        for chunk in chunks:
            written += file.write(chunk)
            if written - started > _WRITE_BEHIND_BYTES and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), started, written - started, os.POSIX_FADV_DONTNEED)
                started = written


def flush(path: Path) -> None:
    """Wait until a file, or all files of a folder, are on the disk."""
    for each in _files_in(path) if path.is_dir() else [path]:
        with each.open("rb+") as file:
            os.fsync(file.fileno())
