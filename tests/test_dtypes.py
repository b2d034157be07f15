import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from graphdef import dtypes
from graphdef.errors import InvalidArgumentError, UnsupportedError

DATA_TYPES = {name: enum for name, enum in types_pb2.DataType.items() if enum}
BASES = [tf.as_dtype(enum) for name, enum in DATA_TYPES.items() if not name.endswith("_REF")]
WITH_VALUES = [dtype for dtype in BASES if dtype not in (tf.resource, tf.variant)]


@pytest.mark.parametrize(("name", "enum"), DATA_TYPES.items())
def test_every_data_type_is_known_by_all_its_names(name, enum):
    ours, theirs = dtypes.from_enum(enum), tf.as_dtype(enum)
    assert ours.is_known
    assert (ours.enum, ours.name, str(ours)) == (enum, theirs.name, theirs.name)
    assert (ours.is_ref, ours.base.enum) == (name.endswith("_REF"), theirs.base_dtype.as_datatype_enum)
    assert ours.ref.enum == DATA_TYPES[f"{name.removesuffix('_REF')}_REF"]
    for spelling in (ours, name, enum, theirs, theirs.name):
        assert dtypes.as_dtype(spelling) is ours
    assert pickle.loads(pickle.dumps(ours)) is copy.deepcopy(ours) is ours
    assert eval(repr(ours), {"gd": dtypes}) is ours


@pytest.mark.parametrize("theirs", BASES, ids=lambda dtype: dtype.name)
def test_kinds(theirs):
    for ours in (dtypes.as_dtype(theirs), dtypes.as_dtype(theirs).ref):
        for kind in ("is_bool", "is_integer", "is_unsigned", "is_floating", "is_complex", "is_quantized"):
            assert getattr(ours, kind) == getattr(theirs, kind), kind
        assert ours.is_handle == (theirs not in WITH_VALUES)


@pytest.mark.parametrize("theirs", WITH_VALUES, ids=lambda dtype: dtype.name)
def test_numpy_types_and_sizes(theirs):
    ours, element = dtypes.as_dtype(theirs), np.dtype(theirs.as_numpy_dtype)
    assert ours.numpy == ours.ref.numpy == (element[0] if theirs.is_quantized else element)
    assert ours.size == (0 if theirs == tf.string else theirs.size)
    assert dtypes.as_dtype(element) is dtypes.as_dtype(element.newbyteorder()) is ours


def test_accepts_is_tensorflows_compatibility():
    for wanted in DATA_TYPES.values():
        for given in DATA_TYPES.values():
            expected = tf.as_dtype(wanted).is_compatible_with(given)
            assert dtypes.from_enum(wanted).accepts(dtypes.from_enum(given)) == expected


@pytest.mark.parametrize("value", ["float", "double", "half", float, bool, np.float16, np.str_, np.dtype("S3"), object])
def test_other_spellings(value):
    assert dtypes.as_dtype(value).enum == tf.as_dtype(value).as_datatype_enum


@pytest.mark.parametrize(
    "value", [None, "", "float33", "DT_INVALID", 0, 77, -1, True, 1.5, np.longdouble, np.datetime64]
)
def test_what_is_no_dtype(value):
    with pytest.raises(InvalidArgumentError, match="is not a TensorFlow dtype"):
        dtypes.as_dtype(value)


def test_an_unknown_number_is_kept():
    unknown = dtypes.from_enum(77)
    assert (unknown.enum, unknown.is_known) == (77, False)
    assert dtypes.from_enum(77) is pickle.loads(pickle.dumps(unknown)) is unknown
    with pytest.raises(UnsupportedError):
        _ = unknown.numpy
