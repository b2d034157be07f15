import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphdef.errors import InvalidArgumentError
from graphdef.shapes import SCALAR, UNKNOWN, Shape

KNOWN_RANK = st.lists(st.none() | st.integers(0, 2), max_size=3)
DIMS = st.none() | KNOWN_RANK


def dims_of(tf_shape):
    return None if tf_shape.rank is None else tf_shape.as_list()


@given(DIMS)
def test_properties(dims):
    ours, theirs = Shape(dims), tf.TensorShape(dims)
    assert ours.as_list() == dims
    assert (ours.rank, bool(ours)) == (theirs.rank, bool(theirs))
    assert (ours.is_fully_defined, ours.num_elements) == (theirs.is_fully_defined(), theirs.num_elements())
    assert Shape.of_rank(ours.rank).as_list() == dims_of(tf.TensorShape(None if dims is None else [None] * len(dims)))


@given(DIMS)
def test_round_trips(dims):
    ours, theirs = Shape(dims), tf.TensorShape(dims)
    assert ours.to_proto().SerializeToString() == theirs.as_proto().SerializeToString()
    for same in (Shape.from_proto(ours.to_proto()), Shape(ours), Shape(theirs), pickle.loads(pickle.dumps(ours))):
        assert same == ours
        assert hash(same) == hash(ours)
    assert eval(repr(ours)) == ours


@given(DIMS, DIMS)
def test_pairs(a, b):
    ours, theirs = Shape(a), tf.TensorShape(a)
    assert ours.is_compatible_with(b) == theirs.is_compatible_with(b)
    assert ours.relax(b).as_list() == dims_of(theirs.most_specific_compatible_shape(b))
    assert (ours + Shape(b)).as_list() == dims_of(theirs.concatenate(b))
    assert (ours == Shape(b)) == (a == b)
    if theirs.is_compatible_with(b):
        assert ours.merge(b).as_list() == dims_of(theirs.merge_with(b))
    else:
        with pytest.raises(InvalidArgumentError, match="conflict"):
            ours.merge(b)


@given(KNOWN_RANK, st.slices(3))
def test_a_known_rank_is_a_sequence(dims, part):
    shape = Shape(dims)
    assert list(shape) == [shape[i] for i in range(len(shape))] == dims
    assert shape[part].as_list() == tf.TensorShape(dims)[part].as_list()
    assert shape == dims
    assert shape == tuple(dims)
    assert [7] + shape == [7, *dims]


def test_an_unknown_rank_has_unknown_parts_and_no_length():
    assert UNKNOWN[3] is None
    assert UNKNOWN[1:] == UNKNOWN != SCALAR
    for use in (len, list):
        with pytest.raises(InvalidArgumentError, match="rank"):
            use(UNKNOWN)


def test_sizes_become_python_integers():
    assert [type(dim) for dim in Shape(np.array([2, -1]))] == [int, type(None)]


@pytest.mark.parametrize("dims", [3, [1.5], ["a"], [[1]], [-2], [2**63], "", b"ab"], ids=repr)
def test_what_is_no_shape(dims):
    with pytest.raises(InvalidArgumentError):
        Shape(dims)


def test_text():
    assert [str(Shape(dims)) for dims in (None, [], [None, 3])] == ["[*]", "[]", "[?,3]"]
