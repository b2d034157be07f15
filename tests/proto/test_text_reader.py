import codecs
import math
import random

import pytest

from graphdef.errors import FormatError
from graphdef.proto import AssetFileDef, AttrValue, CollectionDef, GraphDef, MetaGraphDef, NodeDef, TensorProto
from graphdef.proto.text_reader import parse, top_level_fields
from graphdef.proto.text_writer import format_message

TEXT = '# the graph\nnode {\n  name: "é" # its name\n  op: "NoOp"\n}\n'
GRAPH = GraphDef(node=[NodeDef(name="é", op="NoOp")])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("\ufeff", encoding) for encoding in ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]]
    + [("", encoding) for encoding in ["utf-8", "utf-16-le", "utf-16-be"]],
)
def test_encodings_and_line_endings(mark, encoding, newline):
    for text in (TEXT, "\n" + TEXT):
        data = (mark + text.replace("\n", newline)).encode(encoding)
        assert parse(GraphDef, data) == GRAPH
        assert top_level_fields(data) == ["node"]


@pytest.mark.parametrize("comment", ["réseau".encode("latin-1"), "网络".encode("gbk"), "表".encode("iso2022-jp")])
def test_comments_in_any_encoding(comment):
    data = b"\n# " + comment + b"\n" + TEXT.encode()
    assert parse(GraphDef, data) == GRAPH
    assert top_level_fields(data) == ["node"]


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        (r'"\a\b\f\n\r\t\v\\\'\"\?"', b"\a\b\f\n\r\t\v\\'\"?"),
        (r'"\0\18\47\1011\377"', b"\0\x018'A1\xff"),
        (r'"\x1g\X41\x414"', b"\x01gAA4"),
        (r'"\u00e9\U0001F600\ud83d\ude00"', "é😀😀".encode()),
        (r'"\\x\\\\" "\\1"', b"\\x\\\\\\1"),
        ("'a\"' # between\n \"b'\"", b"a\"b'"),
        ('"\\1" "1"', b"\x011"),
    ],
)
def test_strings(spelling, value):
    assert parse(AttrValue, f"s: {spelling}").s == value


def test_floats():
    tensor = parse(TensorProto, "float_val: [1.5f, .5, 2., 1E2, - 3, -Infinity, 1e39, -1e39, 1e-99] double_val: -NaN")
    assert tensor.float_val == [1.5, 0.5, 2, 100, -3, -math.inf, math.inf, -math.inf, 0]
    assert math.isnan(tensor.double_val[0]) and math.copysign(1, tensor.double_val[0]) == -1


def test_last_map_entry_wins():
    node = parse(NodeDef, 'attr: [{key: "a" value {i: 1}}, {key: "b"}] attr {value {s: "x"} key: "a"} input: []')
    assert dict(node.attr) == {"a": AttrValue(s=b"x"), "b": AttrValue()}


def test_map_entries_that_start_alike_are_told_apart():
    entries = ['{ key: " }" value { i: 1 } }', '{ key: " }" value { i: 2 } }', '{ key: " }" value {i: 3}}'] * 2
    graph = parse(GraphDef, "".join(f"node {{ attr {entry} }}" for entry in entries))
    assert [node.attr[" }"].i for node in graph.node] == [1, 2, 3] * 2


def test_expanded_any():
    text = 'any_list { value { [type.googleapis.com/tensorflow.AssetFileDef] {filename: "a" tensor_info {name: "b"}}}}'
    (value,) = parse(CollectionDef, text).any_list.value
    assert value.type_url == "type.googleapis.com/tensorflow.AssetFileDef"
    assert value.value == AssetFileDef(filename="a", tensor_info={"name": "b"}).SerializeToString()


def test_large_tensor_content():
    tensor = TensorProto(tensor_content=random.Random(0).randbytes(3_000_000))
    assert parse(TensorProto, format_message(tensor)) == tensor


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (GraphDef, 'node {\r\n nmae: "a" }', "line 2, column 2: NodeDef has no field 'nmae'. Did you mean 'name'?"),
        (NodeDef, '\rname: "é" name: ""', "line 2, column 11: 'name' is given twice in one NodeDef"),
        (AttrValue, "i: 0 b: true", "line 1, column 6: AttrValue takes only one of 'i', 'b'"),
        (AttrValue, "type: DT_FLAOT", "line 1, column 7: DataType has no value 'DT_FLAOT'. Did you mean 'DT_FLOAT'"),
        (AttrValue, "i: 9223372036854775808", "line 1, column 4: The number '9223372036854775808' is out of range"),
        (TensorProto, "uint32_val: -1", "line 1, column 13: The number '-1' is out of range"),
        (AttrValue, "i: 1.0", "line 1, column 4: Expected an integer, not '1.0'"),
        (AttrValue, "f: 010", "line 1, column 4: Expected a decimal number, not '010'"),
        (AttrValue, "b: yes", "line 1, column 4: Expected true or false, not 'yes'"),
        (AttrValue, 'i: "1"', "line 1, column 4: Expected an unquoted value for 'i', not '\"1\"'"),
        (AttrValue, "i 1", "line 1, column 3: Expected ':' after 'i', not '1'"),
        (AttrValue, "i: [1]", "line 1, column 4: 'i' takes one value, not a list"),
        (AttrValue, "i: 1,,", "line 1, column 6: Expected a field of AttrValue, not ','"),
        (TensorProto, "int_val: [1 2]", "line 1, column 13: Expected ',' or ']', not '2]'"),
        (TensorProto, "int_val: [1,", "line 1, column 13: The file ends where an unquoted value for 'int_val' should"),
        (NodeDef, "name: a", "line 1, column 7: Expected a quoted string for 'name', not 'a'"),
        (NodeDef, 'name: "a\nop: "b"', "line 1, column 7: The string is unterminated"),
        (NodeDef, r'name: "C:\data"', r"line 1, column 7: The string has an invalid escape, '\d'"),
        (AttrValue, r's: "\400"', r"line 1, column 4: The string has an invalid escape, '\400'"),
        (AttrValue, r's: "\ud800"', r"line 1, column 4: The string has an invalid escape, '\ud800'"),
        (NodeDef, r'name: "\377"', "line 1, column 7: The string for 'name' is not valid UTF-8"),
        (NodeDef, b'attr { key: "\xe9" }', "line 1, column 13: The string for 'key' is not valid UTF-8"),
        (GraphDef, "node {\n", "line 2, column 1: The file ends inside a message: NodeDef lacks its '}'"),
        (GraphDef, "node { >", "line 1, column 8: Expected a field of NodeDef or '}', not '>'"),
        (GraphDef, "node: 1", "line 1, column 7: Expected '{' to open the NodeDef, not '1'"),
        (GraphDef, "\x1b[2J", r"line 1, column 1: Expected a field of GraphDef, not '\x1b[2J'"),
        (GraphDef, codecs.BOM_UTF16_LE + b"\n\0n\0o", "line 2, column 2: The text is not valid UTF-16-LE"),
        (GraphDef, "no\ud800", "line 1, column 3: The text is not valid UTF-8"),
        (MetaGraphDef, "meta_info_def{any_info{[a/b.C]{}}}", "line 1, column 24: The message type 'b.C' is unknown"),
    ],
)
def test_errors_give_place_and_cause(kind, text, message):
    with pytest.raises(FormatError) as error:
        parse(kind, text)
    assert str(error.value).startswith(message)


def test_nesting_is_read_as_deep_as_protobuf_decodes():
    def nested(depth):
        return "experimental_type {" + "args {" * (depth - 1) + "}" * depth

    assert format_message(parse(NodeDef, nested(100))).count("{") == 100
    for depth in (101, 100_000):
        with pytest.raises(FormatError, match="nested over 100 deep"):
            parse(NodeDef, nested(depth))


@pytest.mark.parametrize(
    ("start", "run"),
    [("i: ", "9"), ("f: ", "1e"), ("type: ", "A"), ('s: "', '\\"'), ('s: "', "\\"), ("", "a"), ("s", " #\n")],
)
def test_long_runs_give_a_short_error(start, run):
    with pytest.raises(FormatError) as error:
        parse(AttrValue, start + run * 1_000_000)
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (b"", []),
        (b"\n\n # nothing\n", []),
        (b'node { name: "} a {" } # b {\nnode <> version: X versions {}', ["node", "version", "versions"]),
        (b"\n#\n# A licence\n#\n" + b"# line\n" * 50_000 + b"graph_def {", ["graph_def"]),
        (b'node {\n  name: "a\n !!! \0', ["node"]),
        (b"<!DOCTYPE html><html>", None),
        (b'{"node": []}', None),
        (b"version https://example.com/spec/v1\noid sha256:00", None),
        (b"#!/bin/sh\necho hello", None),
        (b"\0" * 100, None),
        (b"\n\0", None),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_top_level_fields(data, names):
    assert top_level_fields(data) == names


@pytest.mark.parametrize("field", ["op", "device"])
def test_binary_graphs_whose_lengths_read_as_text_are_not_text(field):
    for name_length in range(130):
        for length in range(70):
            node = NodeDef(name="n" * name_length, **{field: "A" * length})
            assert top_level_fields(GraphDef(node=[node, node]).SerializeToString()) is None
