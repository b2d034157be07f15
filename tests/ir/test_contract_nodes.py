"""The contract's sections on ops and nodes."""

import pytest

import graphdef as gd

from support import reference
from support.graphs import contract_ops


@pytest.fixture
def graph():
    return gd.Graph(contract_ops())


def names(nodes):
    return [node.name for node in nodes]


def test_every_way_in_and_out_gives_the_same_graph():
    ops = contract_ops()
    graph = gd.Graph.from_text("node { name: 'A' op: 'OneOutput' } node { name: 'B' op: 'OneInput' input: 'A' }", ops)
    proto = graph.to_proto()
    assert isinstance(proto, gd.proto.GraphDef) and [type(node) for node in proto.node] == [gd.proto.NodeDef] * 2
    others = [gd.Graph.from_proto(source, ops) for source in (proto, graph.to_bytes(), reference.graph_def_of(graph))]
    for other in [*others, gd.Graph.from_text(graph.to_text(), ops), graph.copy()]:
        assert other.to_proto() == proto and other.validate() == []
        other.remove_node(other["B"])
    assert names(graph.op_nodes()) == names(proto.node) == ["A", "B"]


def test_a_new_graph_has_a_source_a_sink_and_an_edge(graph):
    (edge,) = graph.edges()
    assert (graph.source.id, graph.sink.id, graph.num_nodes, graph.num_edges) == (0, 1, 2, 1)
    assert (edge.id, edge.src, edge.dst, edge.is_control) == (0, graph.source, graph.sink, True)
    for end in (graph.source, graph.sink):
        with pytest.raises(gd.InvalidArgumentError, match="cannot be removed"):
            graph.remove_node(end)
    assert not graph.to_proto().node
    graph.add_op("NoOp")
    roles = [(node.is_source, node.is_sink, node.is_op) for node in graph.nodes()]
    assert roles == [(True, False, False), (False, True, False), (False, False, True)]


def test_only_reading_ties_loose_ends():
    text = "node { name: 'A' op: 'OneOutput' } node { name: 'B' op: 'OneInput' input: 'A' }"
    graph = gd.Graph.from_text(text, contract_ops())
    graph.add_op("NoOp")
    graph.add_node(gd.make_node_def("NoOp", "D"))
    a, b, source, sink = graph["A"], graph["B"], graph.source, graph.sink
    expected = {(source, sink, True), (source, a, True), (a, b, False), (b, sink, True)}
    assert {(edge.src, edge.dst, edge.is_control) for edge in graph.edges()} == expected


def test_ids_are_never_used_again(graph):
    a = graph.add_op("OneOutput", name="A")
    b = graph.add_op("OneInput", [a], name="B")
    graph.remove_node(b)
    assert (graph.num_nodes, graph.num_node_ids, graph.num_edges, graph.num_edge_ids) == (3, 4, 1, 2)
    assert graph.find_node_id(b.id) is None and graph.find_node_id(a.id) is a and "B" not in graph
    again = graph.add_op("OneInput", [a], name="B")
    assert (again.id, again.input_edge(0).id) == (4, 2) and graph["B"] is again


def test_iteration_allows_changes(graph):
    for name in "ABCD":
        graph.add_op("NoOp", name=name, control_inputs=[graph.source])
    seen = []
    for node in graph.op_nodes():
        seen.append(node.name)
        graph.add_op("NoOp", name=node.name.lower())
        if node.name == "A":
            graph.remove_nodes([node, graph["C"]])
    assert seen == ["A", "B", "D"]
    assert [node.id for node in graph.nodes()] == [0, 1, 3, 5, 6, 7, 8]
    edges = graph.edges()
    assert next(edges).id == 0
    graph.remove_node(graph["B"])
    assert [edge.id for edge in edges] == [4]


def test_add_op_works_out_types_and_lengths(graph):
    x, first = graph.constant([1, 2], gd.int64), graph.add_op("NoOp", name="first")
    total = graph.add_op("AddN", [x, x, x], name="total", device="/cpu:0", control_inputs=[first])
    assert dict(total.attrs) == {"N": 3, "T": gd.int64}
    assert (total.inputs, total.control_inputs, total.device) == ([x] * 3, [first], "/cpu:0")
    graph.add_op("ConcatV2", [[x, total], 0], name="nested")
    graph.add_op("ConcatV2", [x, total, 0], name="flat")
    assert [list(value) for value in reference.run(graph, ["nested:0", "flat:0"])] == [[1, 2, 3, 6]] * 2


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Add", ["f"], {}, "takes 2 inputs, not 1"),
        ("Add", ["f", "i"], {}, "must be float32, not int32"),
        ("Add", ["i", 0.5], {}, "0.5 is not a value of dtype int32"),
        ("OneInput", ["i"], {}, "must be float32, not int32"),
        ("Sqrt", ["i"], {}, "must be one of"),
        ("AddN", ["f"], {"attrs": {"N": 2}}, "takes 2 inputs, not 1"),
        ("Assign", ["f", 1.0], {}, "must be float32_ref"),
        ("Placeholder", [], {}, "'dtype' is missing"),
        ("Neg", ["f"], {"attrs": {"t": 1}}, "has no attribute 't'"),
        ("Neg", [1.0], {"name": "f"}, "in use"),
        ("Neg", [1.0], {"name": "a b"}, "cannot name a node"),
        ("Neg", [1.0], {"control_inputs": [None]}, "Node is null"),
        ("Rellu", ["f"], {}, "no op or function 'Rellu'. Did you mean 'Relu'"),
    ],
)
def test_a_refused_add_op_changes_nothing(graph, op, inputs, options, message):
    tensors = {"f": graph.constant(1.0, name="f"), "i": graph.constant(1, name="i")}
    with pytest.raises(gd.GraphError, match=message):
        graph.add_op(op, [tensors.get(item, item) for item in inputs], **options)
    assert (graph.num_node_ids, graph.num_edge_ids) == (4, 1)


def test_add_node_does_not_wire(graph):
    graph.add_op("OneOutput", name="A")
    proto = gd.make_node_def("AddN", "sum", inputs=[("A", 0, gd.float32), ("B", 1, gd.float32)])
    assert (proto.input, proto.attr["N"].i, proto.attr["T"].type) == (["A", "B:1"], 2, gd.float32.enum)
    node = graph.add_node(proto)
    assert not node.in_edges and node.to_proto() == proto
    with pytest.raises(gd.InvalidArgumentError, match="in use"):
        graph.add_node(proto)
    with pytest.raises(gd.NotFoundError, match="Mystery"):
        graph.add_node(gd.proto.NodeDef(name="C", op="Mystery"))
    assert gd.make_node_def("OneOutput", "D", ops=graph.ops).op == "OneOutput"


def test_new_name(graph):
    graph.add_op("NoOp", name="A_1")
    fresh = [graph.new_name(prefix) for prefix in ("A", "A", "A_1", "A")]
    assert len(set(fresh)) == 4 and all(name.startswith("A") and name not in graph for name in fresh)


def test_removing_a_node_leaves_an_open_input(graph):
    a = graph.add_op("OneOutput", name="A")
    b = graph.add_op("OneInputTwoOutputs", [a], name="B")
    c = graph.add_op("TwoInputsOneOutput", [b.outputs[1], a], name="C", attrs={"_note": "x\ny"})
    assert repr(c) == r"<Node 4: C = TwoInputsOneOutput(B:1, A, _note='x\ny')>"
    graph.remove_node(b)
    assert [edge.dst for edge in a.out_edges] == [c] and graph.num_edges == 2
    assert repr(c) == r"<Node 4: C = TwoInputsOneOutput(?, A, _note='x\ny')>"
    assert c.to_proto().input == ["", "A"]


def test_attrs_are_a_mutable_mapping_with_defaults(graph):
    x = graph.constant([[1.0]])
    node = graph.add_op("MatMul", [x, x])
    assert node.attrs["transpose_a"] is False and "transpose_a" not in node.to_proto().attr
    node.attrs.update(transpose_a=True, _mine=b"\xff")
    assert (node.attrs["transpose_a"], node.attrs["_mine"]) == (True, "\udcff")
    node.attrs["_mine"] += "é"
    assert node.to_proto().attr["_mine"].s == b"\xff\xc3\xa9"
    del node.attrs["transpose_a"], node.attrs["_mine"]
    assert node.attrs["transpose_a"] is False and node.attrs.get("_mine") is None
    with pytest.raises(KeyError):
        node.attrs["_mine"]
    with pytest.raises(gd.InvalidArgumentError, match="not a valid bool"):
        node.attrs["transpose_a"] = 1
    assert set(node.to_proto().attr) == {"T"}


def test_copy_node(graph):
    node = graph.add_op("LeakyRelu", [1.0], name="A", attrs={"alpha": 0.5}, device="/cpu:0")
    copy = graph.copy_node(node)
    assert (copy.op, copy.device, dict(copy.attrs)) == (node.op, node.device, dict(node.attrs))
    assert copy.to_proto().name == copy.name != "A"
    assert not copy.in_edges and not copy.out_edges and not copy.to_proto().input
    node.attrs["_a"], copy.attrs["alpha"], copy.device = 1, 2.0, ""
    assert "_a" not in copy.attrs and (node.attrs["alpha"], node.device) == (0.5, "/cpu:0")
    with pytest.raises(gd.InvalidArgumentError, match="Node is null"):
        graph.copy_node(None)


def test_check_node(graph):
    other = gd.Graph()
    graph.check_node(graph.add_op("NoOp"))
    for node, message in [
        (None, "Node is null"),
        (
            other.add_op("NoOp"),
            "Node with id 2 is different from the passed in node. Does it belong to a different graph?",
        ),
        (other.add_op("NoOp"), "node id 3 is >= than number of nodes in graph 3"),
    ]:
        with pytest.raises(gd.InvalidArgumentError) as raised:
            graph.check_node(node)
        assert str(raised.value) == message
