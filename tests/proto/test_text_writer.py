import math
import random
import struct

import numpy as np
import pytest
import tensorflow as tf

from graphdef.errors import LimitError
from graphdef.proto import AssetFileDef, AttrValue, CollectionDef, GraphDebugInfo, GraphDef, NodeDef, TensorProto
from graphdef.proto.binary import encode
from graphdef.proto.text_reader import parse
from graphdef.proto.text_writer import format_message

EXPECTED = r"""name: "\303\251\n"
attr {
  key: "B"
  value {
    list {
    }
  }
}
attr {
  key: "a"
  value {
    i: 0
  }
}
attr {
  key: "ab"
  value {
    type: 999
  }
}
experimental_type {
}
"""


def test_layout_keeps_empty_messages_default_oneofs_and_unknown_enums():
    attrs = {"ab": AttrValue(type=999), "a": AttrValue(i=0), "B": AttrValue(list={})}
    assert format_message(NodeDef(name="é\n", attr=attrs, experimental_type={})) == EXPECTED


@pytest.mark.parametrize("spelling", ["0.1", "-0.0", "1e-45", "3.4028235e+38", "16777216.0", "-inf", "nan", "-nan"])
def test_floats_are_short_and_keep_their_sign(spelling):
    text = format_message(TensorProto(float_val=[float(spelling)], double_val=[float(spelling)]))
    assert text == f"float_val: {spelling}\ndouble_val: {spelling}\n"


def test_float32_spellings_are_as_short_as_numpys():
    values = np.frombuffer(random.Random(0).randbytes(80_000), "<f4")
    values = values[np.isfinite(values)]
    spellings = format_message(TensorProto(float_val=values)).split()[1::2]
    assert list(map(float, spellings)) == [float(str(value)) for value in values]


def test_any_keeps_its_bytes():
    unordered = b"\x12\x01a\x0a\x00"
    url = f"type.googleapis.com/{AssetFileDef.DESCRIPTOR.full_name}"
    collection = CollectionDef(any_list={"value": [{"type_url": url, "value": unordered}]})
    assert parse(CollectionDef, format_message(collection)).any_list.value[0].value == unordered


def test_debug_info_keeps_a_path_that_is_not_utf8():
    info = GraphDebugInfo.FromString(b"\x0a\x01\xe9")
    assert encode(parse(GraphDebugInfo, format_message(info))) == b"\x0a\x01\xe9"


def test_unknown_fields_are_dropped():
    group_holding_an_op = b"\x7b\x12\x01x\x7c"
    name_as_a_number = b"\x08\x01"
    node = NodeDef.FromString(b"\x0a\x01a\xf8\x07\x05\x7d1234" + group_holding_an_op + name_as_a_number)
    assert format_message(node) == 'name: "a"\n'


def test_nesting_that_could_not_be_read_back_is_refused():
    node = NodeDef()
    inner = node.experimental_type
    for _ in range(100):
        inner = inner.args.add()
    with pytest.raises(LimitError, match="nested over 100 deep"):
        format_message(node)


def test_tensorflows_native_parser_reads_the_same_message():
    floats = [0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1.1754944e-38, 3.4028235e38, -3.4028235e38]
    # No subnormal float32: a kernel, which is where the parser runs here, flushes them to zero.
    floats += [value for value in struct.unpack("<500f", random.Random(0).randbytes(2000)) if abs(value) > 2**-126]
    tensor = TensorProto(
        dtype=999,
        tensor_content=bytes(range(256)) + b"\x011??/",
        float_val=floats,
        double_val=[*floats, 5e-324, 1.7976931348623157e308],
        int64_val=[-(2**63)],
        uint64_val=[2**64 - 1],
        bool_val=[True, False],
    )
    node = NodeDef(name="é😀", attr={"value": AttrValue(tensor=tensor), "": AttrValue(), "f": AttrValue(f=-0.0)})
    text = format_message(GraphDef(node=[node]))
    _, (nodes,) = tf.io.decode_proto(text, "tensorflow.GraphDef", ["node"], [tf.string], message_format="text")
    assert encode(NodeDef.FromString(nodes.numpy()[0])) == encode(node)
