"""NumPy's own files, never pickled."""

from __future__ import annotations

import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphdef import files
from graphdef.errors import FormatError, GraphWarning, UnsupportedError, located, quoted
from graphdef.rules.kernel_calls import check_fits
from graphdef.tensors import Array


def save_arrays(path: Path, arrays: Mapping[str, Array], overwrite: bool) -> None:
    """Write an `.npz` file, one array at a time."""
    with files.staged(path, overwrite) as draft, zipfile.ZipFile(draft.path, "w") as archive:
        for name in arrays:
            entry = zipfile.ZipInfo(f"{name}.npy")
            if entry.filename != f"{name}.npy" or not name.isprintable():
                raise UnsupportedError(f"An .npz file cannot hold the name {quoted(name)}")
            with archive.open(entry, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, _storable(name, np.asarray(arrays[name])), allow_pickle=False)


def _storable(name: str, array: Array) -> Array:
    with located(quoted(name)):
        check_fits(array.shape, array.itemsize)
    if array.dtype == object:
        if not all(isinstance(item, bytes) for item in array.flat):
            raise UnsupportedError(f"{quoted(name)} is a handle, which no file can hold")
        if any(item.endswith(b"\0") for item in array.flat):
            raise UnsupportedError(
                f"{quoted(name)} has a string that ends in a NUL byte, which an .npz file would drop"
            )
        return array.astype("S")
    if array.dtype.type.__module__ != "numpy":
        wider = np.dtype("int8" if "int" in array.dtype.name else "float32")
        warnings.warn(f"{quoted(name)} is stored as {wider}: NumPy files have no {array.dtype}", GraphWarning, 5)
        return array.astype(wider)
    return array


def load_arrays(path: Path) -> dict[str, Array] | Array:
    """The arrays of an `.npz` file, or the array of an `.npy` file."""
    with files.os_errors("read", path):
        try:
            loaded = np.load(path, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            with loaded:
                return {name: np.asarray(loaded[name]) for name in loaded.files}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = "it is pickled, or not NumPy's" if "pickle" in str(error) else error
            raise FormatError(f"{files.shown(path)} is not a readable .npy or .npz file: {reason}") from None
