"""Every kind of attribute, both ways, against TensorFlow's op builder."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library

import graphdef as gd
from graphdef.schema import attributes

from support import reference
from support.graphs import placeholder, read, typed

ARRAY = np.arange(6, dtype=np.int16).reshape(2, 3)

# For each kind: the value as we decode it, and as TensorFlow takes it.
VALUES = {
    "string": [("", ""), ("é", "é"), ("\udcff\0", b"\xff\0")],
    "int": [(0, 0), (-(2**63), -(2**63))],
    "float": [(0.0, 0.0), (0.25, 0.25), (float("-inf"), float("-inf"))],
    "bool": [(False, False), (True, True)],
    "type": [(gd.bfloat16, tf.bfloat16), (gd.qint8, tf.qint8), (gd.resource, tf.resource)],
    "shape": [(gd.Shape(dims), tf.TensorShape(dims)) for dims in (None, [], [None, 0, 3])],
    "tensor": [(array, tf.make_tensor_proto(array)) for array in (ARRAY, np.array([b"a", b""], object))],
    "func": [(gd.FunctionRef("f"), "f")],
}
CASES = [(kind, *pair) for kind, pairs in VALUES.items() for pair in pairs]
CASES += [(f"list({kind})", *map(list, zip(*pairs))) for kind, pairs in VALUES.items()]
CASES += [(f"list({kind})", [], []) for kind in VALUES]


@pytest.mark.parametrize(("kind", "ours", "theirs"), CASES)
def test_both_ways(kind, ours, theirs):
    declared = gd.proto.OpDef(attr=[{"name": "a", "type": kind}]).attr[0]
    expected = op_def_library.value_to_attr_value(theirs, kind, "a").SerializeToString()
    message = gd.proto.AttrValue.FromString(expected)
    decoded = attributes.decode(message, kind)
    assert repr(decoded) == repr(ours)
    assert attributes.encode(ours, kind) == attributes.encode(ours) == attributes.encode(theirs, kind) == message
    assert attributes.violation(declared, message) is None


def test_functions_with_attributes_and_placeholders():
    value = gd.FunctionRef("f", {"T": gd.AttrPlaceholder("U"), "g": gd.FunctionRef("g", {"n": [1, 2]})})
    expected = reference.v1.AttrValue()
    expected.func.name, expected.func.attr["T"].placeholder, expected.func.attr["g"].func.name = "f", "U", "g"
    expected.func.attr["g"].func.attr["n"].list.i[:] = [1, 2]
    message = attributes.encode(value)
    assert message == attributes.encode(expected) and attributes.decode(message) == value
    assert [func.name for func in attributes.functions_in(message)] == ["f", "g"]


@pytest.mark.parametrize(
    ("kind", "value", "plain"),
    [
        ("int", np.uint8(3), 3),
        ("float", 2, 2.0),
        ("bool", np.True_, True),
        ("type", np.float16, gd.float16),
        ("type", "DT_HALF", gd.float16),
        ("shape", (-1, np.int64(2)), gd.Shape([None, 2])),
        ("list(int)", np.array([1, 2]), [1, 2]),
        ("", [1, 2.5], [1.0, 2.5]),
    ],
)
def test_other_spellings(kind, value, plain):
    assert repr(attributes.decode(attributes.encode(value, kind))) == repr(plain)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *(("int", value) for value in (1.0, True, "1", 2**63, None)),
        *(("list(int)", value) for value in (1, [1.5], b"ab", {1: 2}, {1, 2})),
        *(("shape", value) for value in (3, [-2], [1.5], "", b"ab", [2**63])),
        *(("", value) for value in (None, object(), ["a", 1], [[1], [2]])),
        ("float", "1"),
        ("float", 1e39),
        ("bool", 0),
        ("string", 1),
        ("string", "\ud800"),
        ("list(string)", "ab"),
        ("type", "float33"),
        ("func", 1),
    ],
)
def test_a_value_of_another_kind_is_refused(kind, value):
    with pytest.raises(gd.InvalidArgumentError):
        attributes.encode(value, kind)


def test_the_default_stands_in_for_a_message_with_no_value():
    graph = read(placeholder("x"), typed("y", "LeakyRelu", "x", alpha=""))
    assert graph["y"].attrs["alpha"] == reference.imported(graph).get_operation_by_name("y").get_attr("alpha")


def test_a_new_value_of_a_const_takes_its_dtype():
    graph = gd.Graph()
    graph.constant(0, gd.float16, name="c").node.attrs["value"] = [1, 2]
    value = reference.run(graph, "c:0")
    assert (value.dtype, value.tolist()) == (np.float16, [1, 2])
