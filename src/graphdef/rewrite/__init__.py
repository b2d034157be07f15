"""Rewriting graphs in place. A rule is one pattern and one short function; `apply_rules` does the rest.

@rule(op("Neg", op("Neg", "x")))
def double_negation(patch, x):
    return x
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphdef.rewrite.driver import apply_rules
    from graphdef.rewrite.patch import Patch
    from graphdef.rewrite.patterns import Pattern, Rule, const, one_of, op, rule

__all__ = ["Patch", "Pattern", "Rule", "apply_rules", "const", "one_of", "op", "rule"]


def __getattr__(name: str) -> Any:
    """Imported on first use: inlining lives here too, and does not need NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'graphdef.rewrite' has no attribute {name!r}")
    module = {"apply_rules": "driver", "Patch": "patch"}.get(name, "patterns")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
