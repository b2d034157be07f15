"""An edit must cost the same in a graph ten times larger."""

import random

from benchmarks import fixtures
from benchmarks.loaders import our_graph
from benchmarks.measure import best_time
from benchmarks.registry import AtMost, Row, benchmark


def rewiring_time(size, count):
    data = fixtures.dag(size).read_bytes()

    def plan():
        graph, choose = our_graph(data), random.Random(0)
        nodes = list(graph.op_nodes())
        places = choose.choices(range(fixtures.DAG_WINDOW, len(nodes)), k=count)
        return graph, [(nodes[at - choose.randint(1, fixtures.DAG_WINDOW)], nodes[at]) for at in places]

    def apply(planned):
        graph, pairs = planned
        for source, consumer in pairs:
            graph.update_edge(source, 0, consumer, 0)

    return best_time(apply, setup=plan)


def removal_time(size):
    data = fixtures.fan(size).read_bytes()

    def remove_consumers(graph):
        for node in graph.tensor("n0:0").consumers:
            graph.remove_node(node)

    return best_time(remove_consumers, setup=lambda: our_graph(data))


@benchmark
def rewire(scale):
    size = count = fixtures.scaled(fixtures.FULL_SIZE // 10, scale)
    large, small = rewiring_time(10 * size, count), rewiring_time(size, count)
    yield Row(f"{count:,} rewirings in the DAG of {10 * size:,}", large, f"ourselves at {size:,}", small, AtMost(2))


@benchmark
def remove(scale):
    size = fixtures.scaled(fixtures.FULL_SIZE // 10, scale)
    large, small = removal_time(10 * size), removal_time(size)
    # Linear is 10x and quadratic 100x. As in rewiring, each edit may take twice as long.
    yield Row(f"remove an input's consumers among {10 * size:,}", large, f"ourselves at {size:,}", small, AtMost(20))
