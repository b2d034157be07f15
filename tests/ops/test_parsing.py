import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef import limits

from support.op_cases import add_case, case, check_case, each, floats, many


def example(**features):
    kinds = {"f": "float_list", "i": "int64_list", "s": "bytes_list"}
    feature = {name: {kinds[name[0]]: {"value": values}} for name, values in features.items()}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


NONE = np.empty((0,), object)
EXAMPLES = [
    example(f=[1, 2], i=[1, 2, 3, 4], s=[b"a\0"], s2=[b"x", b""], i2=[5]),
    b"",
    example(f=[3, 4], i=[7, 8], i2=[]),
]
DENSE_KEYS, DEFAULTS = [b"f", b"i", b"s"], many(floats(2), np.int64(-1), b"none")
FEATURES = {"sparse_types": ["string"], "dense_shapes": [[2], [None, 2], []]}
RAGGED = {"num_sparse": 1, "ragged_value_types": ["int64"], "ragged_split_types": ["int32"]}
ONE_OF_EACH = {"sparse_types": ["string"], "dense_shapes": [[]]}
COLUMNS = many([1.5], np.int64([]), [b"?"])


def refused(serialized, key, default, shape):
    inputs = (serialized, NONE, many(), many(key), many(default))
    return case("ParseExample", *inputs, sparse_types=[], dense_shapes=[shape], fails=True)


CASES = [
    *(case("ParseExample", x, NONE, many(b"s2"), many(*DENSE_KEYS), DEFAULTS, **FEATURES) for x in (EXAMPLES, NONE)),
    *(
        case("ParseExampleV2", x, NONE, [b"s2"], DENSE_KEYS, [b"i2"], DEFAULTS, **FEATURES, **RAGGED)
        for x in (EXAMPLES, NONE, *EXAMPLES)
    ),
    *(
        case("ParseSingleExample", x, DEFAULTS, num_sparse=1, sparse_keys=["s2"], dense_keys=DENSE_KEYS, **FEATURES)
        for x in EXAMPLES
    ),
    refused(EXAMPLES, b"f", floats(0), [2]),
    refused(EXAMPLES, b"f", floats(3), [3]),
    refused(EXAMPLES, b"s", floats(1), [1]),
    refused(EXAMPLES, b"f", 0.0, [None, 3]),
    refused([b"\x0a\x7fshort"], b"f", 0.0, []),
    refused(EXAMPLES[0], b"f", floats(2), [2]),
    refused(EXAMPLES, b"f", 0.0, [2, None]),
    case("ParseExample", EXAMPLES, NONE, many(b"\xff"), many(b"f\x80"), many(7.0), **ONE_OF_EACH),
    *(
        case("DecodeRaw", [b"abcdefgh", b"1234567\0"], out_type=t, little_endian=e)
        for t in ("uint8", "int16", "float32", "complex64")
        for e in (True, False)
    ),
    *(case("DecodeRaw", x, out_type="int32") for x in (b"", NONE)),
    *(case("DecodeRaw", x, out_type="int16", fails=True) for x in (b"abc", [b"ab", b"abcd"])),
    case("DecodePaddedRaw", [b"a", b"abcdef"], 4, out_type="int16"),
    case("StringToNumber", [b" 1.5 ", b"-2e3", b"+.5", b"inf", b"-Infinity", b"NaN", b"0x1F", b"1e50", b"7."]),
    *(case("StringToNumber", [[b" 12 ", b"007", b"+1"]], out_type=t) for t in ("int32", "int64", "uint32", "float64")),
    case("StringToNumber", [b"0x" + b"f" * 400, b" -0X" + b"f" * 400, b"-0x0"], out_type="float64"),
    case("StringToNumber", [b"-" + b"0" * 5000 + b"1", b"000", b"-0"], out_type="int64"),
    case("StringToNumber", b"-0", out_type="uint32", fails=True),
    *(case("StringToNumber", x, fails=True) for x in (b"", b"1_0", b"1f")),
    *(case("StringToNumber", x, out_type="int32", fails=True) for x in (b"1.0", b"2147483648", b"+-1", b"0x1")),
    case("DecodeCSV", [b'1,2,"a,""b"""', b", 3,", b'"2.5",4,NA'], COLUMNS, na_value="NA"),
    case("DecodeCSV", b'1;x;2;"q;z', COLUMNS, field_delim=";", use_quote_delim=False, select_cols=[0, 2, 3]),
    case("DecodeCSV", NONE, COLUMNS),
    *(case("DecodeCSV", [x], COLUMNS, fails=True) for x in (b"1,2", b"1,,a", b'1,2,a"b', b'1,2,"a', b"x,2,a", b"")),
    *(case("EncodeBase64", [b"", b"a", b"\xfb\xff", b"abc"], pad=pad) for pad in (True, False)),
    case("DecodeBase64", [b"", b"YQ", b"YQ==", b"-_8=", b"YWJj"]),
    *(case("DecodeBase64", x, fails=True) for x in (b"Y", b"+/8=", b"YQ=")),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (refused(EXAMPLES, b"f", 0.0, [2, None]), "only the first size"),
        (refused(EXAMPLES, b"f", 0.0, None), "only the first size"),
        (refused(EXAMPLES, [b"f", b"i"], 0.0, []), "single string"),
        (refused(NONE, b"f", floats(0), [0, 2**62]), "more than this process can have"),
        (refused([b""], b"f", 0.0, [None, 2**62]), "more than this process can have"),
        (refused([b""] * 1000, b"f", floats(1000), [1000]), "more than this process can have"),
        (refused([b""] * 1000 + [example(f=[0] * 1000)], b"f", 0.0, [None]), "more than this process can have"),
        (case("StringToNumber", b"9" * 5000, out_type="int64"), "is not a number of type int64"),
    ],
)
def test_refusals_give_a_reason(bad, reason, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 10**6)
    graph = gd.Graph()
    node, feeds = add_case(graph, bad, "nothing")
    with pytest.raises(gd.GraphError, match=reason):
        gd.Session(graph).run(node.output(0), feeds)
