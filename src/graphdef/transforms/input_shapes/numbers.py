"""Numbers that a node reads and that look as if they came from the old sizes, such as the divisor of a mean."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from graphdef.ir import kinds
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.transforms.input_shapes.resizing import Resizing

# These only put a vector of sizes together or take it apart. Its reader is the one to judge.
_ASSEMBLES = re.compile(r"Pack|Unpack|ConcatV2|(Strided)?Slice|Gather(V2)?|Identity|Reshape|Squeeze|ExpandDims|Assert")
_PICKS = re.compile(r"Unpack|(Strided)?Slice|Gather(V2)?|Shape|Size")
_AXES = {"axis", "perm", "reduction_indices", "dimension", "dim", "concat_dim", "split_dim", "element_shape"}
_JUDGED_BY_THEIR_OPS = {"begin", "end", "strides", "size", "paddings", "crops", "block_shape", "input_sizes"}


def _arguments(node: Node) -> Iterator[tuple[str, Output]]:
    spans, inputs = node.ports.inputs.spans if node.ports.inputs else {}, node.inputs
    return ((name, inputs[slot]) for name, span in spans.items() for slot in span if name not in _AXES)


class Numbers:
    def __init__(self, resizing: Resizing, summed: set[int]) -> None:
        """`summed` are the old numbers of terms in the sums that grow or shrink."""
        self._resizing, self._seen = resizing, set[Output]()
        inputs = resizing.input_sizes
        self._counts = (resizing.sizes | {size - 1 for size in inputs}) - {0, 1}
        plain = inputs | {a * b for a in inputs for b in inputs} | summed
        scales = {*plain, *(form for n in summed if n > 1 for form in (math.sqrt(n), n - 1, n / (n - 1)))} - {0, 1}
        self._scales = scales | {1 / scale for scale in scales}

    def suspects(self, node: Node) -> Iterator[Output]:
        for name, tensor in _arguments(node):
            is_shape = name in _JUDGED_BY_THEIR_OPS or (node.op, name) == ("Reshape", "shape")
            is_size_of_a_resize = node.op.startswith("Resize")
            is_judged_elsewhere = (is_shape and not is_size_of_a_resize) or _ASSEMBLES.fullmatch(node.op)
            if not is_judged_elsewhere and (self._is_telling(tensor) or self._may_count_one(node, name, tensor)):
                yield tensor
            elif node.op != "Assert":
                yield from self._behind(tensor, is_judged=not is_judged_elsewhere)

    def _behind(self, start: Output, is_judged: bool) -> Iterator[Output]:
        """What a constant was computed from."""
        pending = [(start, is_judged)]
        while pending:
            tensor, is_judged = pending.pop()
            node = tensor.node
            if node in self._resizing.downstream or (is_judged and tensor in self._seen):
                continue
            if is_judged:
                self._seen.add(tensor)
                if self._is_telling(tensor):
                    yield tensor
            if not _PICKS.fullmatch(node.op):
                shapes = _JUDGED_BY_THEIR_OPS | {"shape", "dims", "multiples"}
                is_used = is_judged or not _ASSEMBLES.fullmatch(node.op)
                pending += [(source, is_used) for name, source in _arguments(node) if name not in shapes]

    def _is_telling(self, tensor: Output) -> bool:
        values = [abs(value) for value in self._resizing.literals(tensor) or () if value is not None]
        if tensor.dtype.is_integer:
            return not self._counts.isdisjoint(values)
        matches = [any(math.isclose(v, scale, rel_tol=1e-5) for scale in self._scales) for v in values]
        return 2 * sum(matches) >= len(matches) > 0

    def _may_count_one(self, node: Node, name: str, tensor: Output) -> bool:
        """An old size of 1 looks like any other 1, so a divisor and a bound are suspect."""
        is_divisor = "Div" in node.op and name == "y"
        is_bound = node.op in kinds.WHILE or node.op in ("Less", "Range", "TensorListReserve", "TensorArrayV3")
        return 1 in self._resizing.input_sizes and (is_divisor or is_bound) and self._resizing.literals(tensor) == [1]
