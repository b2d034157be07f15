"""The optional packages."""

from __future__ import annotations

import importlib
import os
from typing import Any

from graphdef.errors import UnsupportedError


def needs(package: str) -> Any:
    # Its builds report to their maker and keep a database in the home folder, unless told not to before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UnsupportedError(
            f'This needs {package}. In the checkout of graphdef, run: pip install ".[onnx]"'
        ) from None
