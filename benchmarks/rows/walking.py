"""Visiting what feeds every node."""

from benchmarks import fixtures
from benchmarks.loaders import our_graph, tensorflow_graph
from benchmarks.measure import best_loop_time
from benchmarks.registry import Faster, Row, benchmark


def count_in_edges(nodes):
    count = 0
    for node in nodes:
        for _ in node.in_edges:
            count += 1
    return count


def count_inputs(ops):
    count = 0
    for op in ops:
        for _ in op.inputs:
            count += 1
    return count


def walk_row(work, path):
    data = path.read_bytes()
    ours, peer = our_graph(data), tensorflow_graph(data)
    nodes, ops = list(ours.op_nodes()), peer.get_operations()
    # Only we have edges from the source. Counting also fills TensorFlow's cache of inputs.
    assert count_in_edges(nodes) - sum(edge.dst.is_op for edge in ours.source.out_edges) == count_inputs(ops)
    our_time, peer_time = best_loop_time(lambda: count_in_edges(nodes)), best_loop_time(lambda: count_inputs(ops))
    return Row(work, our_time, "op.inputs", peer_time, Faster(1.5))


@benchmark
def walk(scale):
    largest = fixtures.scaled(fixtures.FULL_SIZE, scale)
    yield walk_row(f"walk in_edges, the DAG of {largest:,}", fixtures.dag(largest))
    for size in [*(size for size in (10, 100, 1_000, 10_000) if size < largest), largest]:
        yield walk_row(f"walk in_edges, 10 inputs feeding {size:,}", fixtures.fan(size))
