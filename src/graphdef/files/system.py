"""What the standard library lacks: locks that end with their process, and two kinds of renaming."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_LINUX_FLAGS = {"exclusive": 1, "exchange": 2}
_MACOS_FLAGS = {"exclusive": 4, "exchange": 2}


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock of this name, and hold it. Where the file system has no locks, go on without."""
    try:
        while (descriptor := _acquire(path)) is None:
            time.sleep(0.005)
    except OSError:
        descriptor = None
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)


def may_be_locked(path: Path) -> bool:
    if not os.path.lexists(path):
        return False
    try:
        descriptor = _acquire(path)
    except OSError:
        return True
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def _acquire(path: Path) -> int | None:
    """A descriptor that holds the lock, or None if another does."""
    if sys.platform == "win32":
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)  # the file goes with its last handle
        except FileExistsError:
            return None
    import fcntl

    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # the last holder may just have deleted it
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        os.close(descriptor)
        path.unlink()
        raise
    os.close(descriptor)
    return None


def rename_exclusively(source: Path, target: Path) -> None:
    """Raise FileExistsError if `target` is there, however lately it came."""
    if _rename(source, target, "exclusive"):
        return
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):  # it is a folder, the file system has no links, or the name is taken
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        source.rename(target)
    else:
        source.unlink()


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False if the system cannot."""
    return _rename(first, second, "exchange")


def _rename(source: Path, target: Path, kind: str) -> bool:
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    libc, old, new = ctypes.CDLL(None), os.fsencode(source), os.fsencode(target)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _LINUX_FLAGS[kind]) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(old, new, _MACOS_FLAGS[kind]) == 0
