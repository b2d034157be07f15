"""The contract's section on edges."""

import pytest

import graphdef as gd

from support.graphs import contract_ops, graph_def, node


@pytest.fixture
def graph():
    parts = node("A", "OneOutput"), node("B", "OneInputTwoOutputs", "A:0"), node("C", "TwoInputsOneOutput", "B:1", "A")
    return gd.Graph.from_proto(graph_def(*parts, node("D", "NoOp", "^A", "^A")), contract_ops())


def ends(edge):
    return edge.src.name, edge.src_output, edge.dst.name, edge.dst_input, edge.is_control


def test_both_ends_hold_both_kinds_of_edge(graph):
    a, b, _, _ = graph
    control = graph.add_control_edge(a, b)
    assert gd.CONTROL_SLOT == -1 and control.id == graph.num_edge_ids - 1
    assert [ends(edge) for edge in b.in_edges] == [("A", 0, "B", 0, False), ("A", -1, "B", -1, True)]
    assert set(b.in_edges) < set(a.out_edges)


@pytest.mark.parametrize(
    ("removed", "added", "codes", "refusal"),
    [
        (True, None, ["open-input"], r"input 0 of node 'B' \(OneInputTwoOutputs\) is open"),
        (False, "A", ["input-count"], "is fed by 2 edges"),
        (True, "B", ["cycle"], None),
        (True, "C", ["cycle"], None),
    ],
)
def test_an_unfinished_graph(graph, removed, added, codes, refusal):
    if removed:
        graph.remove_edge(graph["B"].input_edge(0))
    if added:
        graph.add_edge(graph[added], 0, graph["B"], 0)
    assert [problem.code for problem in graph.validate()] == codes
    if refusal is None:
        assert graph.to_proto().node[1].input == [added]
    for save in (graph.to_proto, graph.to_bytes, graph.to_text) if refusal else ():
        with pytest.raises(gd.InvalidArgumentError, match=refusal):
            save()


def test_input_edge(graph):
    a, b, c, _ = graph
    assert (c.input_node(0), c.input_node(1)) == (b, a)
    graph.remove_edge(c.input_edge(0))
    for look_up in (c.input_edge, c.input_node):
        for index, error in [(-1, gd.InvalidArgumentError), (2, gd.InvalidArgumentError), (0, gd.NotFoundError)]:
            with pytest.raises(error):
                look_up(index)
    with pytest.raises(gd.InvalidArgumentError, match="is open"):
        c.input_edges()
    graph.add_control_edge(a, c)
    graph.add_edge(b, 0, c, 0)
    assert [ends(edge) for edge in c.input_edges()] == [("B", 0, "C", 0, False), ("A", 0, "C", 1, False)]


@pytest.mark.parametrize("removed", [0, 1])
def test_two_edges_into_one_input(graph, removed):
    a, _, c, _ = graph
    edges = [c.input_edge(0), graph.add_edge(a, 0, c, 0)]
    assert c.input_edge(0) in edges
    graph.remove_edge(edges[removed])
    assert c.input_edge(0) is edges[1 - removed]
    with pytest.raises(gd.InvalidArgumentError, match="not an edge of this graph"):
        graph.remove_edge(edges[removed])


def test_update_edge(graph):
    a, b, c, _ = graph
    before = list(graph.edges())
    for arguments, message in [
        ((a, 1, c, 0), "Node 'A' (type: 'OneOutput', num of outputs: 1) does not have output 1"),
        ((a, -1, c, 0), "Node 'A' (type: 'OneOutput', num of outputs: 1) does not have output -1"),
        ((b, 0, a, 0), "Node 'A' (type: 'OneOutput', num of inputs: 0) does not have input 0"),
        ((a, 0, c, 2), "Node 'C' (type: 'TwoInputsOneOutput', num of inputs: 2) does not have input 2"),
    ]:
        with pytest.raises(gd.InvalidArgumentError) as raised:
            graph.update_edge(*arguments)
        assert str(raised.value) == message and list(graph.edges()) == before
    graph.update_edge(b, 0, c, 1)
    assert c.to_proto().input == ["B:1", "B"] and graph.num_edges == len(before) and a.outputs[0].consumers == [b]


def test_control_edges(graph):
    a, b, _, _ = graph
    first = graph.add_control_edge(a, b)
    assert graph.add_control_edge(a, b) is None
    second = graph.add_control_edge(a, b, allow_duplicates=True)
    assert graph.add_control_edge(graph.source, b).src.is_source
    assert graph.add_control_edge(graph.source, b) is None
    for edge in (first, second):
        assert b.to_proto().input == ["A:0", "^A"]
        graph.remove_control_edge(edge)
    assert b.to_proto().input == ["A:0"]
    with pytest.raises(gd.InvalidArgumentError, match="not a control edge"):
        graph.remove_control_edge(b.input_edge(0))


def test_inputs_are_as_read_until_the_node_is_rewired(graph):
    _, b, _, d = graph
    d.device = "/cpu:0"
    graph.add_control_edge(graph.source, d)
    assert d.to_proto().input == graph.to_proto().node[3].input == ["^A", "^A"]
    graph.add_control_edge(b, d)
    assert d.to_proto().input == graph.to_proto().node[3].input == ["^A", "^B"]
