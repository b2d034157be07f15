"""An error is what TensorFlow's importer refuses. Each row is put to both."""

import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.graphs import BOOL, FLOAT, INT, graph_def, node, placeholder, read, typed

X, PRED = placeholder("x"), placeholder("p", BOOL)
VARIABLE = node("v", "VariableV2", dtype=FLOAT, shape="shape {}")
STRING = placeholder("s", "type: DT_STRING")
GOOD_DEVICES = "/cpu:0 GPU:1 /gpu /tpu:* /device:ODD:0 /device:GPU:* /job:a-b/replica:0/task:1/cpu:0 / /cpu:-1 /job:*"
BAD_DEVICES = "nonsense /cpu:x /device:GPU /cpu:0/gpu:0 /task:a /task:* /job /xla_cpu:0 /cpu: /device:GPU:0:1"
NOW = "versions { producer: 2474 }"


def neg(*inputs, name="n", **attrs):
    return typed(name, "Neg", *inputs, **attrs)


def const(tensor, dtype=FLOAT):
    return node("c", "Const", dtype=dtype, value=f"tensor {{ {tensor} }}")


def merge(*inputs, op="Merge"):
    return typed("m", op, *inputs, N=f"i: {sum(text[0] != '^' for text in inputs)}")


def step(*inputs, name="next"):
    return typed(name, "NextIteration", *inputs)


def enter(name, source, frame):
    return typed(name, "Enter", source, frame_name=f"s: '{frame}'")


def function(name="f", op="Neg", extra=""):
    signature = f"name: '{name}' input_arg {{ name: 'a' {FLOAT} }} output_arg {{ name: 'b' {FLOAT} }} {extra}"
    body = typed("n", op, "a").replace("node", "node_def", 1)
    return f"function {{ signature {{ {signature} }} {body} ret {{ key: 'b' value: 'n:y:0' }} }}"


def gradient(name):
    return f"gradient {{ function_name: 'f' gradient_func: '{name}' }}"


def library(*entries):
    return f"library {{ {' '.join(entries)} }}"


def call(name):
    types = f"list {{ {FLOAT} }}"
    return node("call", "PartitionedCall", "x", Tin=types, Tout=types, f=f"func {{ name: '{name}' }}")


def colocated(*entries):
    return neg("x", _class=f"list {{ s: {list(entries)} }}")


def shape(*sizes):
    return "shape {" + "".join(f"dim {{ size: {size} }}" for size in sizes) + "}"


def output_shapes(value):
    return neg("x", _output_shapes=value)


# What validate() finds: `code` is an error, `code?` a warning.
CASES = {
    "empty graph": ("", ""),
    **{f"name {name}": (placeholder(name), "") for name in ["a/b.c-d_e", "0", ".a", "a>b", "a//b/", "a/_b", "a/-b"]},
    **{f"name {name}": (placeholder(name), "name") for name in ["", "-a", "/a", ">a", "a b", "a:0", "^a", "é", "a\\n"]},
    "unknown op": (node("a", "Mystery"), "unknown-op"),
    "no op": (node("a", ""), "unknown-op"),
    "internal op": (node("a", "_Arg", T=FLOAT, index="i: 0"), ""),
    **{f"device {device}": (placeholder("x", device=device), "") for device in GOOD_DEVICES.split()},
    **{f"device {device}": (placeholder("x", device=device), "device") for device in BAD_DEVICES.split()},
    # Inputs
    "dangling input": (neg("gone"), "dangling-input"),
    "dangling control input": (X + neg("x", "^gone"), "dangling-input"),
    **{f"input {text}": (X + neg(text), "dangling-input") for text in ["", "x:", "x:-1", "x:y:0", "x: 0", "_SOURCE"]},
    "slot with leading zeros": (X + neg("x:00"), ""),
    "slot with many leading zeros": (X + neg("x:000000000000"), ""),
    "control input with a slot": (X + node("n", "NoOp", "^x:0"), "dangling-input"),
    "too few inputs": (neg(), "input-count"),
    "too many inputs": (X + neg("x", "x"), "input-count"),
    "wrong N": (X + typed("n", "AddN", "x", "x", N="i: 3"), "input-count"),
    "no such output": (X + neg("x:1"), "no-such-output"),
    "output of a NoOp": (node("x", "NoOp") + neg("x"), "no-such-output"),
    "control before data": (X + neg("^x", "x"), "input-order"),
    "control input twice": (X + neg("x", "^x", "^x"), ""),
    "consumer first": (neg("x") + X, ""),
    # Types
    "wrong type": (placeholder("x", INT) + neg("x"), "dtype"),
    "ref read as a value": (VARIABLE + neg("v"), ""),
    "value for a ref": (X + typed("a", "Assign", "x", "x"), "dtype"),
    "ref for a ref": (X + VARIABLE + typed("a", "Assign", "v", "x"), ""),
    "ref type as an attribute": (placeholder("x", "type: DT_FLOAT_REF"), "attribute"),
    "invalid type": (placeholder("x", "type: DT_INVALID"), "attribute"),
    "type from the future": (placeholder("x", "type: 77"), "attribute"),
    "type not allowed": (STRING + neg("s", T="type: DT_STRING"), "attribute"),
    # Attributes
    "missing attribute": (node("x", "Placeholder"), "attribute"),
    "missing T": (X + node("n", "Neg", "x"), "attribute"),
    "unknown attribute": (X + neg("x", extra="i: 1"), "unknown-attribute?"),
    "unknown attribute, new graph": (X + neg("x", extra="i: 1") + NOW, "unknown-attribute?"),
    "unknown attribute with no name": (X + neg("x", **{"": "i: 1"}), "unknown-attribute?"),
    "private attribute": (X + neg("x", _extra="i: 1"), ""),
    "wrong kind": (X + typed("n", "LeakyRelu", "x", alpha="i: 1"), "attribute"),
    "no value, but a default": (X + typed("n", "LeakyRelu", "x", alpha=""), ""),
    "no value": (X + neg("x", T=""), "attribute"),
    "list for a scalar": (X + typed("n", "LeakyRelu", "x", alpha="list {}"), "attribute"),
    "no value for a list": (X + typed("n", "Squeeze", "x", squeeze_dims=""), ""),
    "scalar for a list": (X + typed("n", "Squeeze", "x", squeeze_dims="i: 0"), "attribute"),
    "mixed list": (X + typed("n", "Squeeze", "x", squeeze_dims="list { i: 0 f: 1 }"), "attribute"),
    "below the minimum": (typed("n", "AddN", N="i: 0"), "attribute"),
    "huge N": (X + typed("n", "AddN", "x", N="i: 2000000"), "attribute"),
    "list too short": (node("n", "IdentityN", T="list {}"), "attribute"),
    "string not allowed": (X + typed("n", "BiasAdd", "x", "x", data_format="s: 'HWCN'"), "attribute"),
    "placeholder value": (X + typed("n", "LeakyRelu", "x", alpha="placeholder: 'a'"), "attribute?"),
    "placeholder length": (X + typed("n", "AddN", "x", N="placeholder: 'N'"), "attribute"),
    "placeholder type": (X + neg("x", T="placeholder: 'T'"), "attribute"),
    "placeholder in a private attribute": (X + neg("x", _extra="placeholder: 'T'"), ""),
    "size below -1": (placeholder("x", shape="shape { dim { size: -2 } }"), "attribute"),
    "sizes with an unknown rank": (placeholder("x", shape="shape { dim { size: 2 } unknown_rank: true }"), "attribute"),
    "too many elements": (placeholder("x", shape=shape(2**32, 2**32)), "attribute"),
    "many elements after an unknown size": (placeholder("x", shape=shape(-1, 2**32, 2**32)), ""),
    "many elements before an unknown size": (placeholder("x", shape=shape(2**32, 2**32, -1)), "attribute"),
    "many elements before a zero": (placeholder("x", shape=shape(2**32, 2**32, 0)), "attribute"),
    "rank 254": (placeholder("x", shape=shape(*[1] * 254)), ""),
    "rank 255": (placeholder("x", shape=shape(*[1] * 255)), "attribute"),
    "output shapes": (X + output_shapes("list { shape { dim { size: 2 } } }"), ""),
    "too few output shapes": (X + output_shapes("list {}"), "attribute"),
    "output shapes with no value": (X + output_shapes(""), "attribute"),
    "invalid output shape to spare": (X + output_shapes(f"list {{ shape {{}} {shape(-2)} }}"), ""),
    "too many output shapes": (X + output_shapes("list { shape {} shape {} }"), ""),
    "output shapes of another kind": (X + output_shapes("i: 1"), ""),
    "invalid output shape": (X + output_shapes("list { shape { dim { size: -2 } } }"), "attribute"),
    # Constants
    "const with no values": (const("dtype: DT_FLOAT tensor_shape { dim { size: 2 } }"), ""),
    "const with too many values": (const("dtype: DT_FLOAT float_val: [1, 2]"), ""),
    "const of another type": (const("dtype: DT_INT32"), "dtype?"),
    "const of no type": (const(""), "dtype?"),
    "const of a partial shape": (const("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }"), "attribute"),
    "const of unknown rank": (const("dtype: DT_FLOAT tensor_shape { unknown_rank: true }"), ""),
    "const of unknown rank and a size": (const("dtype: DT_FLOAT tensor_shape { unknown_rank: true dim {} }"), ""),
    "const of a negative size": (const("dtype: DT_FLOAT tensor_shape { dim { size: -2 } }"), "attribute"),
    "const with too few bytes": (const("dtype: DT_FLOAT tensor_content: 'abc'"), "attribute?"),
    # Colocation
    "colocated": (X + colocated("loc:@x"), ""),
    "colocated with itself": (X + colocated("loc:@n"), ""),
    "colocated with a later node": (X + colocated("loc:@y") + neg("n", name="y"), ""),
    "colocated with nothing": (X + colocated("loc:@gone"), "colocation"),
    "colocated with a tensor": (X + colocated("loc:@x:0"), "colocation"),
    "class without a prefix": (X + colocated("gone"), ""),
    "class that is no list": (X + neg("x", _class="s: 'loc:@x'"), "colocation"),
    "class of numbers": (X + neg("x", _class="list { i: 1 }"), "colocation"),
    "empty class": (X + neg("x", _class="list {}"), ""),
    "class with no value": (X + neg("x", _class=""), ""),
    # Cycles
    "self edge": (neg("n"), "cycle"),
    "cycle": (neg("b", name="a") + neg("a", name="b"), "cycle"),
    "control cycle": (node("a", "NoOp", "^b") + node("b", "NoOp", "^a"), "cycle"),
    "loop": (X + merge("x", "next") + step("m"), ""),
    "loop through RefMerge": (VARIABLE + merge("v", "r", op="RefMerge") + typed("r", "RefNextIteration", "m"), ""),
    "loop with the back edge first": (X + merge("next", "x") + step("m"), ""),
    "loop with two back edges": (X + merge("x", "next", "b") + step("m") + step("m", name="b"), ""),
    "loop with no way in": (merge("next") + step("m"), "loop"),
    "loop with only a control way in": (X + merge("next", "^x") + step("m"), "loop"),
    "Merge on a cycle with no NextIteration": (X + merge("x", "n") + neg("m"), "cycle"),
    "NextIteration on a cycle with no Merge": (neg("next") + step("n"), "cycle"),
    "node between NextIteration and Merge": (X + merge("x", "n") + step("m") + neg("next"), "cycle"),
    "loop with a control back edge": (X + merge("x", "^next") + step("m"), "loop cycle"),
    "Merge that waits for a NextIteration": (X + merge("x", "^next") + step("x"), "loop"),
    "Merge fed by a NextIteration alone": (X + merge("next") + step("x"), "loop"),
    "loop that waits for a node": (X + merge("x", "next", "^x") + step("m"), ""),
    "back edge of the wrong type": (
        X + placeholder("i", INT) + merge("x", "next") + typed("next", "NextIteration", "i", "^m", T=INT),
        "dtype",
    ),
    "inputs from two frames": (X + enter("e", "x", "f") + typed("n", "Add", "e", "x"), "frame?"),
    "Exit from no frame": (X + typed("n", "Exit", "x"), "frame?"),
    # Versions
    "producer from the future": (X + "versions { producer: 99999 }", ""),
    "negative producer": (X + "versions { producer: -1 }", "version"),
    "needs this reader": (X + "versions { min_consumer: 2474 }", ""),
    "needs a newer reader": (X + "versions { min_consumer: 2475 }", "version"),
    "bans this reader": (X + "versions { bad_consumers: 2474 }", "version"),
    "bans another reader": (X + "versions { bad_consumers: 3 }", ""),
    "op before its removal": (X + typed("n", "BatchCholesky", "x") + "versions { producer: 12 }", ""),
    "op after its removal": (X + typed("n", "BatchCholesky", "x") + "versions { producer: 13 }", "version"),
    # Functions
    "function as an op": (X + node("n", "f", "x") + library(function()), ""),
    "function with too few inputs": (node("n", "f") + library(function()), "input-count"),
    "function with an unknown attribute": (
        X + node("n", "f", "x", T=FLOAT) + library(function()),
        "unknown-attribute?",
    ),
    "function with a missing attribute": (
        X + node("n", "f", "x") + library(function(extra="attr { name: 'k' type: 'int' }")),
        "attribute",
    ),
    "call": (X + call("f") + library(function()), ""),
    "call of a missing function": (X + call("f"), "missing-function?"),
    "missing function in a private attribute": (X + neg("x", _f="func { name: 'f' }"), ""),
    "same function twice": (library(function(), function()), ""),
    "function named as an op": (library(function("Add")), "library"),
    "function with an odd name": (library(function("a b")), ""),
    "function with no name": (library(function("")), ""),
    "gradient": (library(function(), function("g"), gradient("g")), ""),
    "undefined gradient": (library(function(), gradient("g")), "library"),
    "gradient of an undefined function": (library(function("g"), gradient("g")), "library"),
    "gradient with no functions": (library(gradient("g")), "library?"),
    "own gradient": (library(function(), gradient("f")), "library"),
    "own gradient, and another function": (library(function(), function("g"), gradient("f")), ""),
    "same gradient twice": (library(function(), function("g"), gradient("g"), gradient("g")), ""),
    "two gradients": (library(function(), function("g"), function("h"), gradient("g"), gradient("h")), "library"),
}


def tensorflow_refuses(proto):
    try:
        reference.imported(proto)
    except (ValueError, TypeError, tf.errors.OpError):
        return True
    return False


def found(graph):
    return " ".join(problem.code + "?" * (problem.severity == "warning") for problem in graph.validate())


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_an_error_is_what_tensorflow_refuses(text, expected):
    proto = graph_def(text)
    graph = gd.Graph.from_proto(proto)
    assert found(graph) == expected
    assert any(problem.severity == "error" for problem in graph.validate()) == tensorflow_refuses(proto)


@pytest.mark.parametrize("text", [text for text, _ in CASES.values()], ids=CASES)
def test_any_graph_prints_and_is_written_back_as_read(text):
    proto = graph_def(text)
    graph = gd.Graph.from_proto(proto)
    assert len(str(graph).splitlines()) == len(proto.node)
    assert all(repr(node).isprintable() for node in graph.nodes())
    assert graph.to_proto() == graph.copy().to_proto() == proto


def test_a_leading_underscore_is_only_a_warning():
    assert found(read(placeholder("_x"))) == "name?"


def test_a_loop_with_two_ways_in_is_an_error():
    # TensorFlow is not asked, because its importer aborts the process.
    assert found(read(X, merge("x", "x", "next"), step("m"))) == "loop"


def test_more_outputs_than_our_limit_are_an_error():
    assert found(read(X, typed("n", "Unpack", "x", num="i: 2000000"))) == "attribute"


def test_all_problems_come_at_once_with_their_nodes():
    graph = read(
        placeholder("i", INT), neg("i"), neg("gone", name="d"), node("u", "Mystery", "n"), neg("u:3", name="z")
    )
    assert [str(problem) for problem in graph.validate()] == [
        "error: node 'n': input 0 reads 'i', which is int32, but must be float32",
        "error: node 'd': its input 'gone' is not in the graph",
        "error: node 'u': its op 'Mystery' is not one of TensorFlow's, nor a function",
    ]
