"""Weights alone, as arrays by name."""

from __future__ import annotations

from pathlib import Path

from graphdef.errors import InvalidArgumentError
from graphdef.formats.base import Format, NoOptions, Written
from graphdef.model.model import Model
from graphdef.model.origin import Holds
from graphdef.model.variables import require_values


class Npz(Format):
    name, holds, suffixes = "npz", Holds.VARIABLES, (".npz",)

    def write(self, model: Model, path: Path, overwrite: bool, options: NoOptions) -> Written:
        from graphdef.formats.arrays.npz import save_arrays

        require_values(model.meta, model.variables)
        if not model.weights:
            raise InvalidArgumentError(
                "The model has no weights: no checkpoint was found, and it has no constant arrays"
            )
        save_arrays(path, model.weights, overwrite)
        return Written()
