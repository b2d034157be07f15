import random

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import cli
from support.graphs import node, placeholder, read, typed


def differences(a, b):
    return list(map(str, gd.diff(a, b)))


def constant(values, size):
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {values} }}"
    return read(node("c", "Const", dtype="type: DT_FLOAT", value=tensor))


def test_order_and_spelling_do_not_count():
    a = read(placeholder("x"), placeholder("w"), typed("y", "MatMul", "x", "w:0", "^x", "^w"))
    b = read(typed("y", "MatMul", "x:0", "w", "^w", "^x", transpose_a="b: false"), placeholder("w"), placeholder("x"))
    assert differences(a, b) == []
    b["y"].attrs["transpose_a"] = True
    with pytest.raises(AssertionError, match="~ node 'y': attribute transpose_a: False -> True"):
        gd.assert_equal_graphs(a, b)


def test_tensors_are_compared_by_bits_and_never_expanded():
    assert not gd.diff(constant("float_val: 1", 2), constant(r"tensor_content: '\0\0\200?\0\0\200?'", 2))
    assert not gd.diff(constant("float_val: [2, nan]", 10**12), constant("float_val: [2, nan, nan]", 10**12))
    assert not gd.diff(constant("", 10**12), constant("float_val: 0", 10**12))
    assert gd.diff(constant("", 3), constant("float_val: -0.0", 3))
    (found,) = gd.diff(constant("float_val: 1", 10**12), constant("float_val: [1, 3.5]", 10**12))
    assert found.largest_change == 2.5 and found.detail.startswith("999,999,999,999 of")


class Looping(tf.Module):
    def __init__(self, factor=2.0):
        self.w, self.factor = tf.Variable([1.0, 2.0], name="w"), factor

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def __call__(self, x):
        step = tf.function(lambda h: tf.cond(h[0] > 0, lambda: h * self.factor, lambda: h + self.w))
        return tf.while_loop(lambda h: h[0] < 9, lambda h: [step(h)], [x])[0]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("export") for _ in range(3)]
    for path, factor in zip(paths, (2.0, 2.0, 3.0)):
        tf.saved_model.save(Looping(factor), str(path))
    return paths


def test_functions_are_paired_whatever_their_numbers(exports):
    first, again, other = map(gd.load, exports)
    assert not {f.name for f in first.graph.library} & {f.name for f in again.graph.library}
    assert differences(first, again) == []
    (found,) = gd.diff(first, other)
    assert found.largest_change == 1 and "cond_true" in found.function


def test_the_command_lists_weights_and_signatures(exports, tmp_path):
    model = gd.load(exports[0])
    model.weights["w"] = np.array([1, 2.5], np.float32)
    model.signatures.rename("serving_default", "predict")
    model.save(tmp_path / "edited")
    assert cli.report("diff", *exports[:2]) == {"differences": [], "not_compared": None}
    assert cli.refusal("diff", exports[0], tmp_path / "edited").endswith("differ: 3 differences")
    assert cli.invoke("diff", exports[0], tmp_path / "edited").stdout.splitlines() == [
        "~ weight 'w': 1 of 2 values changed, by at most 0.5",
        "+ signature 'predict'",
        "- signature 'serving_default'",
    ]


EDITS = {
    "op": lambda node: setattr(node, "op", "Other"),
    "device": lambda node: setattr(node, "device", "/gpu:7"),
    "control inputs": lambda node: node.input.append("^elsewhere"),
    "input 0": lambda node: node.input.insert(0, "elsewhere"),
    "attribute _mark": lambda node: setattr(node.attr["_mark"], "i", 1),
    None: lambda node: setattr(node, "name", f"{node.name}_renamed"),
}


def test_each_single_random_edit_is_found_and_nothing_else(exports):
    original, renumbered = (gd.load(path).graph for path in exports[:2])
    for seed in range(100):
        rng, proto = random.Random(seed), renumbered.to_proto()
        nodes = rng.choice([proto.node, *(function.node_def for function in proto.library.function)])
        nodes.sort(key=lambda _, rng=rng: rng.random())
        name, field = nodes[0].name, rng.choice(list(EDITS))
        EDITS[field](nodes[0])
        found = gd.diff(original, proto)
        assert (name, field) in [(d.name, d.field) for d in found], seed
        assert {d.name for d in found} <= {name, nodes[0].name}, seed
