"""Ops with a shape rule and no kernel, against the shapes that TensorFlow infers."""

import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.rules.tables import KERNELS, SHAPES

from support.op_cases import add_case, case, each, floats, ints, many, new_graph
from support.reference import imported

CLASSES = ints(3, 2, dtype="int64")
STATE = (floats(5, 2, 3), floats(2, 2, 4), floats(2, 2, 4), floats(9))
CASES = [
    case("RestoreV2", b"p", [b"a", b"b"], [b"", b"4 6 1,2:-"], dtypes=["float32", "int32"]),
    case("RestoreSlice", b"p", b"a", b"4 0,3", dt="float32"),
    case("ShardedFilename", b"p", 0, 1),
    case("ReadFile", b"p"),
    case("MatchingFiles", b"p"),
    case("ScalarSummary", b"tag", 1.0),
    case("TFRecordReader"),
    case("TFRecordReaderV2"),
    case("TensorSliceDataset", many(floats(3, 2)), output_shapes=[[2]]),
    case("IteratorV2", shared_name="", container="", output_types=["float32"], output_shapes=[[2]]),
    case("PyFunc", many(1.0), token="f", Tout=["float32", "int32"]),
    case("UniformCandidateSampler", CLASSES, num_true=2, num_sampled=4, unique=True, range_max=9),
    case("DecodeProtoV2", [b""], message_type="m", field_names=["a"], output_types=["int32"]),
    case("CudnnRNN", *STATE, direction="bidirectional"),
    case("TPUReplicatedOutput", floats(2), num_replicas=2),
    case("BoostedTreesBucketize", many(floats(3)), many(floats(2))),
    case("DenseToDenseSetOperation", CLASSES, CLASSES, set_operation="union"),
]
REFUSED = [
    case("SaveV2", b"p", [b"a", b"b"], [b"", b""], many(1.0)),
    case("RestoreV2", b"p", [b"a"], [b"4 6 0,2"], dtypes=["float32"]),
    case("ReadFile", [b"p"]),
]


def assert_same_shapes(graph):
    ours, theirs = gd.infer_shapes(graph), imported(graph)
    for tensor in (tensor for op in theirs.get_operations() for tensor in op.outputs):
        assert ours[graph.tensor(tensor.name)] == gd.Shape(tensor.shape), tensor.name


@each(CASES)
def test_shapes(case):
    graph = new_graph(case)
    add_case(graph, case, "constants")
    assert_same_shapes(graph)


@each(REFUSED)
def test_inputs_that_cannot_fit(case):
    graph = gd.Graph()
    add_case(graph, case, "constants")
    with pytest.raises((ValueError, tf.errors.OpError)):
        imported(graph)
    assert [problem for problem in gd.check(gd.Model(graph)) if problem.code == "shape"]


def test_an_iterator_gives_its_declared_shapes():
    graph = gd.Graph()
    attrs = {"output_types": ["float32", "int32"], "output_shapes": [[None, 2], []]}
    graph.add_op("IteratorGetNext", [graph.add_op("AnonymousIteratorV3", attrs=attrs).output()], attrs=attrs)
    assert_same_shapes(graph)


def test_each_scalar_op_has_one_output_and_no_io_op_has_a_kernel():
    rules = {op: SHAPES.find(op).function for op in SHAPES.ops()}
    ops = [op for op, rule in rules.items() if rule.__module__ == "graphdef.ops.state.io"]
    assert ops and not set(ops) & set(KERNELS.ops())
    for name, count in (("no_result_shape", 0), ("scalar_shape", 1)):
        assert [op for op in ops if rules[op].__name__ == name and len(gd.Graph().ops[op].outputs) != count] == []
