"""Reading files, and writing them so that an interruption leaves the old content whole."""

from __future__ import annotations

import os
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphdef.errors import (
    FormatError,
    GraphError,
    GraphWarning,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    printable,
    quoted,
)
from graphdef.proto import Message, binary

StrPath = str | os.PathLike[str]

_WRITE_BEHIND_BYTES = 4 << 20
_MAX_FILE_BYTES = 8 << 30  # text is up to four times the size of a message, which ends at 2 GiB


def shown(path: StrPath) -> str:
    return printable(os.fspath(path))


@contextmanager
def os_errors(action: str, path: StrPath) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else GraphError
        raise kind(f"Cannot {action} {shown(path)}: {error.strerror or error}") from error


def read_file(path: Path) -> bytes:
    with os_errors("read", path):
        if path.is_char_device() or path.is_block_device():
            raise FormatError(f"{shown(path)} is a device, not a file")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise LimitError(f"{shown(path)} is too large to be a TensorFlow graph, which ends at 2 GiB")
        return path.read_bytes()


def inside(folder: Path, relative: StrPath) -> Path:
    """The path of one of a model's own files. A model may not lead us to any other, by `..` or by a link."""
    path = folder / relative
    if "\0" in os.fspath(relative) or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise InvalidArgumentError(
            f"{quoted(os.fspath(relative))} leads out of the model's folder {shown(folder)}. "
            "If you trust it, put the file itself there"
        )
    return path


def check_destination(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise InvalidArgumentError(f"{shown(path)} exists; give --force to replace it")


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Have the disk start on each part while the next is made, so that the final flush has little to wait for."""
    with path.open("wb") as file:
        written = started = 0
        for chunk in chunks:
            written += file.write(chunk)
            if written - started > _WRITE_BEHIND_BYTES and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), started, written - started, os.POSIX_FADV_DONTNEED)
                started = written


def text_of(message: Message) -> bytes:
    from graphdef.proto import text_writer

    if binary.has_unknown_fields(message):
        warnings.warn("Fields from a newer TensorFlow have no text form, and are left out", GraphWarning, 5)
    return text_writer.format_message(message).encode()


@contextmanager
def staged_beside(prefix: Path) -> Iterator[Path]:
    """Yield a prefix at which to write several files. They are then moved to `prefix`, the data first."""
    with os_errors("write", prefix):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_for(prefix)
        draft.mkdir()
        try:
            yield draft / prefix.name
            written = sorted(draft.iterdir(), key=lambda file: not file.suffix.startswith(".data"))
            for file in written:
                flush(file)
            for file in written:
                file.replace(prefix.with_name(file.name))
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _draft_for(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")


@contextmanager
def staged(path: Path, flushes: bool = True) -> Iterator[Path]:
    """Yield a free path at which to make a file or a folder. If all goes well, it then becomes `path` in one step.

    A caller that moves other files into place meanwhile flushes this one before, so that nothing can fail in between.
    """
    target = Path(os.path.realpath(path))  # a link stays a link
    with os_errors("write", path):
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise InvalidArgumentError(f"Cannot write {shown(path)}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_for(target)
        try:
            yield draft
            if flushes:
                flush(draft)
            if target.exists():
                if target.is_dir() != draft.is_dir():
                    kind = "folder" if target.is_dir() else "file"
                    raise InvalidArgumentError(f"Cannot write {shown(path)}: a {kind} of that name is in the way")
                shutil.copymode(target, draft)
            if target.is_dir():
                _swap_folders(draft, target)
            else:
                draft.replace(target)
        finally:
            if draft.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
            else:
                draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or all files of a folder, are on the disk."""
    for each in filter(Path.is_file, (path, *path.rglob("*")) if path.is_dir() else [path]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())


def _swap_folders(draft: Path, target: Path) -> None:
    """Afterwards `draft` is the old folder."""
    if _exchange(draft, target):
        return
    aside = draft.with_suffix(".old")  # if we are killed between the renames, the old folder is whole here
    target.rename(aside)
    try:
        draft.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    aside.rename(draft)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    current_folder, exchange = -100, 2
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(current_folder, paths[0], current_folder, paths[1], exchange) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(*paths, exchange) == 0
