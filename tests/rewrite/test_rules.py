import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.rewrite import apply_rules, const, one_of, op, rule

from support import reference
from support.tf1 import built, placeholder


def new_input(graph, name="x"):
    return graph.add_op("Placeholder", name=name, attrs={"dtype": gd.float32}).output()


def lines(graph):
    return [line for line in str(graph).splitlines() if "Placeholder" not in line]


@rule(op("Mul", "x", const(where=lambda c: c.size == 1 and c == 2)))
def doubling(patch, x):
    return x + x


def test_building_reads_like_the_formula():
    graph = gd.Graph()
    x = new_input(graph)
    with graph.name_scope("outer"), graph.name_scope("inner"):
        y = abs(np.float32([[1, 2]]) @ -x / 2 - 1) ** 2
        large = (y > 10) & ~(y >= 100)
    assert y.name == "outer/inner/Pow:0" and "outer/inner/Pow/input_1" in graph
    assert reference.run(graph, [y.name, large.name], {"x:0": [[2], [3]]}) == [25, True]
    with pytest.raises(gd.InvalidArgumentError, match="use //"):
        graph.constant(1) / 2


def test_the_driver_keeps_the_name_device_colocation_and_control_edges():
    graph = gd.Graph()
    x = new_input(graph)
    check = graph.add_op("Assert", [True, [x]], name="check")
    attrs = {"_class": ["loc:@x"]}
    y = graph.add_op("Mul", [2.0, x], name="y", device="/cpu:0", control_inputs=[check], attrs=attrs)
    graph.add_op("NoOp", name="after", control_inputs=[y], attrs={"_class": ["loc:@y"]})
    assert apply_rules(graph, [doubling]) == {"doubling": 1}
    assert lines(graph)[-2:] == [
        "y = AddV2(x, x, ^check, _class=['loc:@x']) on /cpu:0",
        "after = NoOp(^y, _class=['loc:@y'])",
    ]


def test_a_matched_node_stays_for_its_other_readers_and_a_protected_one_is_not_seen_through():
    cancel = rule(op("Neg", op("Neg", "x")))(lambda patch, x: x)
    graph = gd.Graph()
    inner = -new_input(graph)
    graph.add_op("AddV2", [-inner, inner], name="y")
    assert not apply_rules(graph.copy(), [cancel], protected=["Neg:0"])
    assert not apply_rules(graph.copy(), [rule(op("Neg", op("Neg", "x", only_use=True)))(cancel.function)])
    apply_rules(graph, [cancel])
    assert lines(graph) == ["Neg = Neg(x)", "y = AddV2(x, Neg)"]


def test_captures_attributes_and_choices():
    seen = []
    pattern = op("MatMul", "a", one_of("a", const("w")), name="node", transpose_a=False)
    graph = gd.Graph()
    x, other = new_input(graph), new_input(graph, "other")
    for name, second, transposed in [
        ("same", x, False),
        ("const", [[3.0]], False),
        ("no", other, False),
        ("t", x, True),
    ]:
        graph.add_op("MatMul", [x, second], name=name, attrs={"transpose_a": transposed})
    apply_rules(graph, [rule(pattern)(lambda patch, node, a, w=None: seen.append((node.name, a, w)))])
    assert seen == [("same", x, None), ("const", x, [[3.0]])]


def raises_midway(patch, x):
    patch.add("Neg", x)
    raise RuntimeError("a bug in the rule")


def edits_in_place(patch, x):
    patch.add("Neg", x)
    x.node.device = "/gpu:0"


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (raises_midway, "a bug"),
        (edits_in_place, "Only new nodes"),
        (lambda patch, x: patch.add("Cast", x, DstT=gd.int32), "which is float32, with int32"),
        (lambda patch, x: patch.add("Pack", x, x), "the shape"),
        (lambda patch, x: -patch.node.output(), "reads the node that it replaces"),
    ],
)
def test_a_rule_that_fails_changes_nothing(function, error):
    graph = built(lambda: tf.nn.relu(placeholder("x", [2])))
    before = graph.to_bytes()
    with pytest.raises((RuntimeError, gd.GraphError), match=error):
        apply_rules(graph, [rule(op("Relu", "x"))(function)])
    assert graph.to_bytes() == before


def test_rules_that_never_settle_run_out_of_budget():
    graph = built(lambda: tf.nn.relu(placeholder("x")))
    again = rule(op("Relu", "x"))(lambda patch, x: patch.add("Relu", x))
    with pytest.raises(gd.LimitError, match="budget of 5 rewrites"):
        apply_rules(graph, [again], budget=5)
    assert reference.run(graph, "y:0", {"x:0": -1}) == 0


@pytest.mark.parametrize("functional", [False, True])
def test_new_constants_join_the_loop_and_the_branch_of_what_they_replace(functional):
    def build():
        body = lambda i, y: (i + 1, y + tf.cond(i > 0, lambda: tf.sign(tf.exp(y)), lambda: tf.nn.relu(y)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 3, body, (0, placeholder("x")))[1]

    rules = [
        rule(op("Sign", op("Exp", "_")))(lambda patch: np.float32(1)),
        rule(op("Relu", "x"))(lambda patch, x: patch.add("Maximum", x, patch.constant(0.0))),
    ]
    graph = built(build, functional)
    assert apply_rules(graph, rules).total() == 2
    assert reference.run(graph, "y:0", {"x:0": 2}) == 6


def test_a_models_signature_keeps_its_tensor():
    graph = gd.Graph()
    x = new_input(graph)
    doubled = x * 2
    graph.add_op("Neg", [doubled])
    model = gd.Model(graph)
    model.signatures["s"] = gd.Signature({"x": x}, {"doubled": doubled})
    apply_rules(graph, [doubling])
    assert model.signatures["s"].outputs["doubled"].name == "Mul:0" and graph["Mul"].op == "AddV2"
