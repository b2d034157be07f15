import numpy as np

import graphdef as gd

from support.graphs import lines, node, placeholder, read, typed


def test_a_graph_reads_like_a_program():
    graph = gd.Graph()
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": [None, 3]})
    w = graph.constant(np.ones((4, 3), np.float32), name="w")
    words = graph.constant([b"a\n", b"\xff"], name="words")
    attrs = {"transpose_a": False, "transpose_b": True, "_output_shapes": [gd.Shape([None, 4])]}
    y = graph.add_op("MatMul", [x, w], name="y", attrs=attrs, device="/cpu:0", control_inputs=[words.node])
    parts = graph.add_op("Split", [1, y], name="parts", attrs={"num_split": 2})
    graph.add_op("LeakyRelu", [parts.outputs[1]], attrs={"alpha": 0.1, "_f": gd.FunctionRef("f", {"T": gd.int8})})
    assert lines(graph) == [
        "x = Placeholder(dtype=float32, shape=[?,3])",
        "w = Const(value=float32[4,3])",
        r"words = Const(value=string[2]{'a\n', '\udcff'})",
        "y = MatMul(x, w, ^words, transpose_b=True) on /cpu:0",
        "parts/input_0 = Const(value=int32[]{1})",
        "parts = Split(parts/input_0, y, num_split=2)",
        "LeakyRelu = LeakyRelu(parts:1, _f=@f<T=int8>, alpha=0.1)",
    ]
    assert repr(parts) == "<Node 7: parts = Split(parts/input_0, y, T=float32, num_split=2)>"
    assert (repr(w), repr(y.input_edge(1))) == ("<Output w:0 float32>", "<Edge 2: w:0 -> y:1>")


def test_a_broken_graph_prints_in_order():
    graph = read(typed("y", "Add", "x"), placeholder("x", shape="shape { dim { size: -2 } }"), node("z", "Odd", "gone"))
    assert lines(graph) == ["x = Placeholder(dtype=float32, shape=<invalid>)", "y = Add(x, ?)", "z = Odd(gone)"]


def test_text_from_a_model_stays_text():
    odd = r"\x1b[2J\n"
    function = f"library {{ function {{ signature {{ name: 'f{odd}' }} }} }}"
    graph = read(node(odd, odd, "x" + odd, device=odd), node("call", "f" + odd, odd, **{odd: f"s: '{odd}'"}), function)
    shown = [*lines(graph), *map(repr, [*graph.nodes(), *graph.edges()]), *map(str, graph.validate())]
    assert len(lines(graph)) == 2 and all(text.isprintable() for text in shown)
