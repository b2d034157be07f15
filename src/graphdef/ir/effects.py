"""What running a node does besides computing its outputs. An op's own `is_stateful` flag is only a first guide."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from functools import lru_cache

from graphdef.ir import kinds
from graphdef.ir.function import called_by
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.node import Node
from graphdef.schema.signature import OpSchema


class Effect(enum.Flag):
    NONE = 0
    READS = enum.auto()
    """Its result depends on state, such as a variable. It need not run if the result is unused."""
    RANDOM = enum.auto()
    REPORTS = enum.auto()
    """It may fail or print. It must run, but changes no value."""
    WRITES = enum.auto()
    """It changes state, reaches outside the graph, or is unknown."""
    MUST_RUN = REPORTS | WRITES


_BY_NAME = [
    (Effect.NONE, "|".join([*kinds.CALL, *kinds.IF, *kinds.CASE, *kinds.WHILE, kinds.ARGUMENT, kinds.RESULT])),
    (
        Effect.READS,
        r"Variable(V2)?|VarHandleOp|_?ReadVariables?Op|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp"
        r"|IsVariableInitialized|(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?|LookupTable(Find|Size|Export)(V2)?"
        r"|Ref(Identity|Switch|Merge|Enter|Exit|NextIteration|Select)",
    ),
    (Effect.RANDOM, r"Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle)|TruncatedNormal|Multinomial"),
    (Effect.REPORTS, r"Assert|Print(V2)?|CheckNumerics(V2)?"),
    (
        Effect.WRITES,
        r"ReadFile|MatchingFiles|ImmutableConst|PyFuncStateless|Debug\w+|Abort|(De|En)codeProto(V2)?"
        r"|GenerateVocabRemapping|\w+Dataset(V\d)?|MlirPassthroughOp|XlaCustomCall\w*",
    ),
]


@lru_cache(maxsize=4096)
def effect_of_op(schema: OpSchema) -> Effect:
    for effect, pattern in _BY_NAME:
        if re.fullmatch(pattern, schema.name):
            return effect
    return Effect.WRITES if schema.is_stateful or any(arg.is_ref for arg in schema.inputs) else Effect.NONE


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
