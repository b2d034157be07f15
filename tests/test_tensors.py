import math
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework import tensor_pb2, types_pb2

from graphdef import dtypes
from graphdef.errors import InvalidArgumentError, LimitError, UnsupportedError
from graphdef.proto import TensorProto
from graphdef.tensors import as_array, from_numpy, to_numpy

STORABLE = [
    d for d in map(dtypes.from_enum, types_pb2.DataType.values()) if d.is_known and not (d.is_ref or d.is_handle)
]
NUMERIC = [dtype for dtype in STORABLE if dtype is not dtypes.string]
NARROW_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4, "bool": 1}
SHAPES = st.lists(st.integers(0, 3), max_size=3)


def make(dtype, shape, **fields):
    return TensorProto(dtype=dtype.enum, tensor_shape={"dim": [{"size": size} for size in shape]}, **fields)


def read_by_cpp(proto):
    """What TensorFlow's C++ makes of a proto, or None if it refuses."""
    dtype = dtypes.from_enum(proto.dtype)
    try:
        value = tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(proto.dtype))._numpy()
    except tf.errors.InvalidArgumentError:
        return None
    return np.array(value, object) if dtype is dtypes.string else value.view(dtype.numpy)


def read_by_python(proto):
    value = tf.make_ndarray(tensor_pb2.TensorProto.FromString(proto.SerializeToString()))
    return value if value.dtype == object else value.view(dtypes.from_enum(proto.dtype).numpy)


def bits(array):
    """All that an array holds. A narrow integer has spare bits, which carry no meaning."""
    if array.dtype == object:
        return array.shape, array.tolist()
    is_narrow_integer = array.dtype.name in NARROW_BITS and "int" in array.dtype.name
    return array.shape, array.dtype, (array.astype(np.int8) if is_narrow_integer else array).tobytes()


def assert_reads_as_tensorflow(proto):
    expected = read_by_cpp(proto)
    if expected is None:
        with pytest.raises(InvalidArgumentError):
            to_numpy(proto)
    else:
        actual = to_numpy(proto)
        assert bits(actual) == bits(expected)
        assert not actual.flags.writeable


@st.composite
def arrays(draw, dtype):
    shape = draw(SHAPES)
    count = draw(st.sampled_from([1, math.prod(shape)]))
    if dtype is dtypes.string:
        values = np.array(draw(st.lists(st.binary(max_size=4), min_size=count, max_size=count)), object)
    else:
        raw = np.frombuffer(draw(st.binary(min_size=count * dtype.size, max_size=count * dtype.size)), np.uint8)
        values = (raw & 2 ** NARROW_BITS.get(dtype.name, 8) - 1).view(dtype.numpy)
    return np.resize(values, shape) if count == 1 else values.reshape(shape)


def some(elements):
    return st.lists(elements, max_size=5)


EVERY_FIELD = st.fixed_dictionaries(
    {
        "half_val": some(st.integers(-(2**31), 2**31 - 1)),
        "int_val": some(st.integers(-(2**31), 2**31 - 1)),
        "int64_val": some(st.integers(-(2**63), 2**63 - 1)),
        "uint32_val": some(st.integers(0, 2**32 - 1)),
        "uint64_val": some(st.integers(0, 2**64 - 1)),
        "float_val": some(st.floats(width=32)),
        "scomplex_val": some(st.floats(width=32)),
        "double_val": some(st.floats()),
        "dcomplex_val": some(st.floats()),
        "bool_val": some(st.booleans()),
        "string_val": some(st.binary(max_size=3)),
        "float8_val": st.binary(max_size=5),
    }
)


@settings(max_examples=60)
@given(shape=SHAPES, fields=EVERY_FIELD)
def test_value_fields_are_padded_cut_and_wrapped_as_in_tensorflow(shape, fields):
    for dtype in STORABLE:
        assert_reads_as_tensorflow(make(dtype, shape, **fields))


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@settings(max_examples=25)
@given(shape=SHAPES, excess=st.sampled_from([0, 0, 0, -1, 1]), data=st.data())
def test_content_is_read_as_in_tensorflow(dtype, shape, excess, data):
    size = max(0, math.prod(shape) * dtype.size + excess)
    content = data.draw(st.binary(min_size=size, max_size=size))
    assert_reads_as_tensorflow(make(dtype, shape, tensor_content=content, int_val=[1], float_val=[1]))


@pytest.mark.parametrize(
    "content",
    [
        b"\1\2abc",
        b"\0\0",
        b"\1\2abcd",
        b"\1\2ab",
        b"\1",
        b"\x80\x80",
        b"\x81\0\2abc",
        b"\x81\x80\x80\x80\x10\2abc",
        b"\x81\x80\x80\x80\x80\0\2abc",
        b"\xff\xff\xff\xff\x0f\2a",
    ],
)
def test_string_content_is_read_as_in_tensorflow(content):
    assert_reads_as_tensorflow(make(dtypes.string, [2], tensor_content=content))


def test_string_lengths_of_several_bytes():
    strings = [b"a" * 127, b"", b"\xff" * 128, b"\0" * 20_000, b"z"]
    content = b"\x7f\0\x80\1\xa0\x9c\1\1" + b"".join(strings)
    proto = make(dtypes.string, [5], tensor_content=content)
    assert to_numpy(proto).tolist() == strings == read_by_cpp(proto).tolist()


@pytest.mark.parametrize("shape", [[-1], [0, -1], [2, -2], [2**62, 4]])
def test_bad_shapes_are_refused_as_in_tensorflow(shape):
    assert read_by_cpp(make(dtypes.float32, shape)) is None
    assert_reads_as_tensorflow(make(dtypes.float32, shape))


def test_unknown_rank_is_a_scalar_as_in_tensorflow():
    assert_reads_as_tensorflow(TensorProto(dtype=1, tensor_shape={"unknown_rank": True}, float_val=[2]))


@pytest.mark.parametrize(
    ("enum", "error"),
    [
        (0, InvalidArgumentError),
        (101, InvalidArgumentError),
        (20, UnsupportedError),
        (21, UnsupportedError),
        (77, UnsupportedError),
    ],
)
def test_dtypes_with_no_value(enum, error):
    with pytest.raises(error):
        to_numpy(TensorProto(dtype=enum))


@pytest.mark.parametrize("dtype", STORABLE, ids=str)
def test_a_huge_constant_is_never_expanded(dtype):
    shape = (10**6, 10**6)
    zeros = to_numpy(make(dtype, shape))
    assert (zeros.shape, zeros.strides, zeros.dtype) == (shape, (0, 0), dtype.numpy)
    assert zeros[5, 7] == (b"" if dtype is dtypes.string else 0)

    one = as_array("1" if dtype is dtypes.string else 1, dtype)
    proto = from_numpy(np.broadcast_to(one, shape), dtype)
    assert proto.ByteSize() < 50
    ones = to_numpy(proto)
    assert (ones.shape, ones.strides, ones[-1, -1]) == (shape, (0, 0), one[()])


@pytest.mark.parametrize(
    "proto",
    [
        make(dtypes.float32, [2**29], float_val=[1, 2]),
        make(dtypes.string, [10**12], string_val=[b"a", b"b"]),
        make(dtypes.float32, [1] * 65),
        make(dtypes.float32, [2**62]),
        make(dtypes.float32, [0, 2**62, 4]),
    ],
)
def test_reading_limits(proto):
    with pytest.raises(LimitError):
        to_numpy(proto)


@pytest.mark.parametrize("row", [np.float32([1, 2]), np.array([b"a", b"b"], object), np.array([1, 2], ">i4")])
def test_writing_limit(row):
    with pytest.raises(LimitError, match="2 GiB"):
        from_numpy(np.broadcast_to(row, (10**11, 2)))


@pytest.mark.parametrize("dtype", STORABLE, ids=str)
@settings(max_examples=30)
@given(data=st.data())
def test_what_we_write_is_read_back_by_all(dtype, data):
    array = data.draw(arrays(dtype))
    proto = from_numpy(array, dtype)
    assert proto.dtype == dtype.enum
    assert bits(to_numpy(proto)) == bits(read_by_cpp(proto)) == bits(array)
    if array.size or "fnuz" not in dtype.name:  # tf.make_ndarray can read no empty tensor of those types
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(*(comparable(value) for value in (read_by_python(proto), array)))


def comparable(array):
    """tf.make_ndarray may change a NaN's payload, and NumPy's tests know only the NaN of its own types."""
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


@pytest.mark.parametrize(
    ("dtype", "pattern"),
    [
        (dtypes.float16, 0x7C01),
        (dtypes.bfloat16, 0xFF81),
        (dtypes.float32, 0x7F800001),
        (dtypes.float32, 0xFFC12345),
        (dtypes.float32, 0x80000000),
        (dtypes.float64, 0x7FF0000000000001),
        (dtypes.complex64, 0x7F800001_80000000),
    ],
)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_nan_payloads_and_negative_zero_survive_as_one_value(dtype, pattern, shape):
    array = np.full(shape, pattern, f"u{dtype.size}").view(dtype.numpy)
    proto = from_numpy(array)
    assert not proto.tensor_content
    assert bits(to_numpy(proto)) == bits(read_by_cpp(proto)) == bits(array)


@pytest.mark.parametrize("values", [[0.0, -0.0, 0.0], [1, 2, 1], [0j, complex(0, -0.0), 0j]])
def test_values_with_different_bits_are_not_merged(values):
    assert from_numpy(np.array(values)).tensor_content == np.array(values).tobytes()


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_layout_does_not_change_the_proto(dtype):
    array = as_array([[0, 1, 1], [1, 0, 0]], dtype)
    for value in (array, array[:, 1:2].repeat(3, 1), np.ones_like(array), array[0, 1, ...]):
        swapped = value.byteswap().view(value.dtype.newbyteorder())
        assert from_numpy(swapped, dtype) == from_numpy(value.copy("F"), dtype) == from_numpy(value, dtype)
    for view in (array.T, array[::-1, ::2], np.broadcast_to(array[0], (4, 3))):
        assert from_numpy(view, dtype) == from_numpy(view.copy(), dtype)


def test_a_bool_view_of_other_bytes_is_written_as_true():
    assert read_by_cpp(from_numpy(np.uint8([0, 2]).view(bool))).tolist() == [False, True]


def test_strings_that_differ_by_a_trailing_nul_are_not_merged():
    assert list(from_numpy(as_array([b"a", b"a\0"])).string_val) == [b"a", b"a\0"]
    assert list(from_numpy(as_array([b"a\0", b"a\0"])).string_val) == [b"a\0"]


def test_quantised_record_arrays():
    array = np.int8([-1, 2]).view(tf.qint8.as_numpy_dtype)
    assert bits(as_array(array)) == bits(np.int8([-1, 2]))
    assert from_numpy(array) == from_numpy(np.int8([-1, 2]), dtypes.qint8)
    assert from_numpy(array).dtype == dtypes.qint8.enum


@pytest.mark.parametrize(
    "value",
    [
        1,
        1.5,
        True,
        2j,
        2**31 - 1,
        2**31,
        [[-(2**31) - 1], [0]],
        [1, 2.5],
        [],
        [[], []],
        range(3),
        (1, 2),
        float("inf"),
        "é",
        b"a\0",
        [["a", b"\xff\0"]],
        np.float64(1),
        np.uint8([1]),
        [np.float32(1), 2.0],
        [np.ones(2), [1, 2]],
        np.array(["é", "bc"]),
        np.array([b"a", "b"], object),
        np.array(b"ab"),
    ],
    ids=repr,
)
def test_default_types_are_tensorflows(value):
    serialized = tf.io.serialize_tensor(tf.constant(value)).numpy()
    assert bits(as_array(value)) == bits(read_by_cpp(TensorProto.FromString(serialized)))


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (3, dtypes.float32, 3.0),
        (2.0, dtypes.int32, 2),
        (0.1, dtypes.float64, 0.1),
        (np.float64(0.1), dtypes.float32, float(np.float32(0.1))),
        ([[2**60 + 1], [1.0]], dtypes.int64, [[2**60 + 1], [1]]),
        ([1, 2**64 - 1], dtypes.uint64, [1, 2**64 - 1]),
        (2**70, dtypes.float32, 2.0**70),
        ([0, 1], dtypes.bool, [False, True]),
        (True, dtypes.float16, 1.0),
        (1 + 0j, dtypes.int8, 1),
        ([-8, 7], dtypes.int4, [-8, 7]),
        (-6, dtypes.float4_e2m1fn, -6.0),
        (np.ones(1, dtypes.float8_e5m2.numpy), dtypes.int4, [1]),
        (np.array([1, 2.5], object), dtypes.float32, [1.0, 2.5]),
        (np.array([1, 2], ">i4"), dtypes.int32, [1, 2]),
        (float("inf"), dtypes.bfloat16, float("inf")),
        (-128, dtypes.qint8, -128),
        (1, dtypes.float32.ref, 1.0),
        ([], dtypes.string, []),
        ("\udcff", dtypes.string, b"\xff"),
        ([np.array("a"), np.str_("b"), np.bytes_(b"c")], dtypes.string, [b"a", b"b", b"c"]),
    ],
    ids=repr,
)
def test_conversions_that_keep_the_meaning(value, dtype, expected):
    array = as_array(value, dtype)
    assert isinstance(array, np.ndarray)
    assert (array.dtype, array.tolist()) == (dtype.numpy, expected)


def endless_list():
    rows = []
    rows += [rows, rows]
    return rows


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, dtypes.int32),
        (np.float32([1, 1.5]), dtypes.int32),
        (300, dtypes.uint8),
        (-1, dtypes.uint64),
        (np.int64(-1), dtypes.uint64),
        (np.float64(2**63), dtypes.int64),
        (float("nan"), dtypes.int32),
        (np.float32("inf"), dtypes.int32),
        (8, dtypes.int4),
        (2, dtypes.bool),
        (1j, dtypes.float32),
        (1e39, None),
        (1e39 + 0j, dtypes.complex64),
        (70_000, dtypes.float16),
        (float("inf"), dtypes.float8_e4m3fn),
        (float("nan"), dtypes.float4_e2m1fn),
        (100, dtypes.float4_e2m1fn),
        (2**63, None),
        ([10**5000], dtypes.float64),
        (1, dtypes.string),
        (np.ones(2), dtypes.string),
        ("1", dtypes.int32),
        (np.array(["1"]), dtypes.float32),
        (["a", 1], None),
        ([[1], [1, 2]], None),
        ([1, [2]], None),
        ([["a"], ["b", "c"]], None),
        ([np.ones(2), np.ones(3)], None),
        (None, None),
        ([None], dtypes.float32),
        ({"a": 1}, None),
        ("\ud800", None),
        (np.zeros(1, "datetime64[s]"), None),
        (np.zeros(1, "timedelta64[s]"), dtypes.int64),
        (endless_list(), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_conversions_that_would_change_the_meaning(value, dtype):
    with pytest.raises(InvalidArgumentError):
        as_array(value, dtype)


def test_the_message_names_the_value():
    with pytest.raises(InvalidArgumentError, match="300 is not a value of dtype uint8"):
        as_array([1, 300], dtypes.uint8)


def test_handles_have_no_values():
    with pytest.raises(UnsupportedError):
        as_array(1, dtypes.resource)


@pytest.mark.parametrize("array", [np.ones((2, 3), np.float32).T, np.array([b"a"], object), np.empty(0, object)])
def test_an_array_that_is_right_is_not_copied(array):
    assert as_array(array) is array
    assert as_array(array, dtypes.as_dtype(array.dtype)) is array


def test_converting_a_broadcast_view_does_not_expand_it():
    array = as_array(np.broadcast_to(np.float64(2), (sys.maxsize // 16,)), dtypes.int8)
    assert (array.strides, array.dtype, array[-1]) == ((0,), np.int8, 2)
