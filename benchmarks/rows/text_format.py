"""Reading and writing the text format. Our side includes building and saving the graph; the peer's does not."""

from benchmarks import fixtures
from benchmarks.measure import best_time
from benchmarks.registry import Faster, Row, benchmark


@benchmark
def text(scale):
    from google.protobuf import text_format

    import graphdef as gd

    size = fixtures.scaled(fixtures.FULL_SIZE, scale)
    graph_def = gd.proto.GraphDef.FromString(fixtures.dag(size).read_bytes())
    written = text_format.MessageToString(graph_def)

    ours = best_time(lambda: gd.Graph.from_text(written), repeat=3)
    peer = best_time(lambda: text_format.Parse(written, gd.proto.GraphDef()), repeat=3)
    yield Row(f"read the DAG of {size:,} as text", ours, "text_format", peer, Faster(8))

    graph = gd.Graph.from_text(written)
    assert graph.to_text() == written
    ours = best_time(graph.to_text, repeat=3)
    peer = best_time(lambda: text_format.MessageToString(graph_def), repeat=3)
    yield Row(f"write the DAG of {size:,} as text", ours, "text_format", peer, Faster(3))
