"""Optimise a graph, and have TensorFlow say whether its results held."""

from collections import Counter

import graphdef as gd

from support import reference
from support.op_cases import assert_close
from support.tf1 import built, results_of


def optimized(build, feeds=({},), *, functional=False, tolerance=None, bind=None, outputs=None, **options):
    """`feeds` is one dictionary or several. Returns the new graph."""
    graph = build if isinstance(build, gd.Graph) else built(build, functional)
    outputs = outputs or results_of(graph)
    result = gd.optimize(gd.Model(graph), outputs=outputs, bind=bind, report=gd.OptimizeReport(), **options).graph
    bound = {f"{name}:0": value for name, value in (bind or {}).items()}
    for given in [feeds] if isinstance(feeds, dict) else feeds:
        given = {f"{name}:0": value for name, value in given.items()}
        kept = {name: value for name, value in given.items() if name.removesuffix(":0") in result}
        for got, want in zip(reference.run(result, outputs, kept), reference.run(graph, outputs, given | bound)):
            assert_close(gd.tensors.as_array(got), want, tolerance)
    return result


def ops_of(graph):
    """How often each op is used, in functions too, without constants and inputs."""
    ops = Counter(node.op for node in graph.op_nodes())
    ops.update(proto.op for function in graph.library for proto in function.node_protos)
    return {op: count for op, count in ops.items() if op not in ("Const", "Placeholder")}
