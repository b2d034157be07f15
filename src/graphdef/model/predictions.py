"""Guessing where the model ends, and the loss begins, in a graph that was saved for training.

A label is an array that reaches no layer. A prediction comes from a layer, and is the last value before a label joins.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from graphdef.ir import kinds
from graphdef.ir.frames import FrameMap
from graphdef.ir.node import Node
from graphdef.ir.placeholders import declared_shape

_LAYER_OP = re.compile(r"(Batch)?MatMul(V\d)?|Conv\dD(BackpropInput)?|DepthwiseConv2dNative|Einsum|\w*(LSTM|GRU)\w*")
_FINAL_OPS = frozenset({"Softmax", "Sigmoid", "ArgMax"})


def find_predictions(working: list[Node], inputs: list[Node], in_loops: FrameMap) -> list[Node]:
    """`working` is in topological order, and has no gradients or savers. Without labels there is no guess."""
    members = set(working)
    layers = {node for node in working if _LAYER_OP.fullmatch(node.op)}
    if not layers:
        return []
    graph = working[0].graph
    before_layers = set(graph.ancestors(layers))

    def computed_from(start: Iterable[Node]) -> set[Node]:
        return set(graph.descendants(start, follow=lambda e: not e.is_control and e.dst.op not in kinds.SIZE)) & members

    results = computed_from(layers)
    in_loss = computed_from([node for node in inputs if node not in before_layers and not _is_setting(node)])
    if in_loss.isdisjoint(results):
        return []
    results -= in_loss
    outside = [node for node in working if node in results and in_loops.of_outputs(node) is None]
    last = [node for node in outside if node not in before_layers or node in layers]
    finals = [node for node in last if node.op in _FINAL_OPS]
    after_finals = computed_from(finals)
    unread = [node for node in last if not any(edge.dst in results for edge in node.out_edges)]
    meeting_labels = [node for node in unread if any(edge.dst in in_loss for edge in node.out_edges)]
    return [
        *(_reshaped(node, results) for node in finals),
        *(node for node in meeting_labels if node not in after_finals),
    ]


def _reshaped(final: Node, results: set[Node]) -> Node:
    """TensorFlow 1 flattens a tensor for a softmax, and gives the result its shape back."""
    while len(readers := [edge for edge in final.out_edges if edge.dst in results]) == 1:
        if readers[0].dst.op not in ("Reshape", "Transpose") or readers[0].dst_input:
            break
        final = readers[0].dst
    return final


def _is_setting(node: Node) -> bool:
    """A flag, a rate or the like, which may well come after the last layer."""
    return node.op not in kinds.PLACEHOLDER or node.output().dtype.is_bool or declared_shape(node).rank == 0
