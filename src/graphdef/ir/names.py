"""How nodes and tensors are spelled."""

from __future__ import annotations

import re

from graphdef.errors import InvalidArgumentError, quoted

CONTROL_SLOT = -1

_NODE_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9._\-/>]*")
NAME_RULE = "a name is letters, digits and . _ - / >, and does not start with - / >"


def is_valid_name(name: str) -> bool:
    return _NODE_NAME.fullmatch(name) is not None


def check_name(name: str) -> None:
    if not isinstance(name, str) or not is_valid_name(name):
        raise InvalidArgumentError(f"{quoted(str(name))} cannot name a node: {NAME_RULE}")


def as_valid_name(text: str) -> str:
    """The nearest name that TensorFlow's importer accepts."""
    return re.sub(r"[^A-Za-z0-9._\-/]", "_", text).lstrip("_-/") or "node"


def parse_input(text: str) -> tuple[str, int]:
    """The node and the output slot that `a`, `a:1` or `^a` names."""
    if text.startswith("^"):
        return text[1:], CONTROL_SLOT
    name, _, index = text.rpartition(":")
    if name and index.isascii() and index.isdigit() and len(index.lstrip("0")) < 10:
        return name, int(index[-9:])
    return text, 0


def format_input(name: str, slot: int) -> str:
    return name if slot == 0 else f"^{name}" if slot == CONTROL_SLOT else f"{name}:{slot}"
