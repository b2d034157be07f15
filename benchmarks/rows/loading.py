"""Building a graph from bytes."""

from benchmarks import fixtures
from benchmarks.loaders import our_graph, tensorflow_graph
from benchmarks.measure import best_cost, cost_of
from benchmarks.registry import AtMost, Faster, Row, benchmark


def loading_cost(loader, path):
    loader(fixtures.dag(10).read_bytes())  # imports and op tables are charged to neither side
    return cost_of(loader, path.read_bytes())


@benchmark
def load(scale):
    size = fixtures.scaled(fixtures.FULL_SIZE, scale)
    ours, peer = (best_cost(loading_cost, loader, fixtures.dag(size)) for loader in (our_graph, tensorflow_graph))
    work = f"load the DAG of {size:,}"
    yield Row(work, ours.seconds, "tf.import_graph_def", peer.seconds, Faster(5))
    yield Row(f"{work}, memory added", ours.megabytes, "tf.import_graph_def", peer.megabytes, AtMost(0.5), "MB")


def _loaded_and_inferred(data):
    import graphdef as gd

    graph = our_graph(data)
    assert not graph.validate()
    return gd.infer_shapes(graph)


@benchmark
def infer(scale):
    size = fixtures.scaled(fixtures.FULL_SIZE, scale)
    loaders = (_loaded_and_inferred, tensorflow_graph)
    ours, peer = (best_cost(loading_cost, loader, fixtures.dag(size)) for loader in loaders)
    work = f"load, validate and infer the DAG of {size:,}"
    yield Row(work, ours.seconds, "tf.import_graph_def", peer.seconds, Faster(2.5))
