"""The effects of a node, with those of the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.ir.function import called_by
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.node import Node
from graphdef.ir.traits import WRITES_LASTING_STATE, Effect, effect_of_op


class Effects:
    """Looks through calls, and remembers what it found in each function."""

    def __init__(self, library: FunctionLibrary) -> None:
        self._library = library
        self._of_name: dict[str, Effect] = {}

    def of(self, node: Node) -> Effect:
        schema = self._library.ops.find(node.op)
        if schema and not schema.has_function_attrs:
            return effect_of_op(schema)
        return self._of_names(called_by([node]) - {""})

    def of_all(self, nodes: Iterable[Node]) -> Effect:
        effect = Effect.NONE
        for found in set(map(self.of, nodes)):
            effect |= found
        return effect

    def _of_names(self, names: set[str]) -> Effect:
        self._learn([name for name in names if name not in self._of_name])
        effect = Effect.NONE
        for name in names:
            effect |= self._of_name[name]
        return effect

    def _learn(self, pending: list[str]) -> None:
        """Go down to the ops, then hand their effects up to all who call them."""
        known, callers = self._of_name, dict[str, list[str]]()
        while pending:
            if (name := pending.pop()) not in known:
                function, schema = self._library.find(name), self._library.ops.find(name)
                known[name] = Effect.NONE if function else effect_of_op(schema) if schema else Effect.WRITES
                for other in function.callees - {""} if function else ():
                    callers.setdefault(other, []).append(name)
                    pending.append(other)
        found = list(callers)
        while found:
            for caller in callers.get(name := found.pop(), ()):
                if known[name] not in known[caller]:
                    known[caller] |= known[name]
                    found.append(caller)


def changes_state(nodes: Iterable[Node]) -> Node | None:
    """One that writes to a variable, a table or a queue, here or in a function that it calls."""
    for node in nodes:
        functions = node.graph.library.reachable(called_by([node]), gradients=False)
        if any(map(WRITES_LASTING_STATE.fullmatch, (node.op, *(op for f in functions for op in f.callees)))):
            return node
    return None
