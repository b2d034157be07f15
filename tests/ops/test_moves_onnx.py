"""The ONNX rules that move elements: each is exported, and a stored layout passes through."""

import itertools

import numpy as np
import pytest

import graphdef as gd

from support import reference
from support.onnx_export import ONE_THREAD, export
from support.op_cases import add_case, assert_close, case, each, floats, many

X = floats(2, 4, 6, 8)
BORDERS = [[0, 0], [1, 2], [3, 0], [0, 1]]


def image(graph, sizes):
    return graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": sizes}).output()


def checked_ops(graph, feeds, ys, nchw=()):
    """The op types of the export, once its results are found to be TensorFlow's."""
    ends = gd.Signature({name: graph.tensor(name) for name in feeds}, {str(i): y for i, y in enumerate(ys)})
    exported = export(graph, ends, nchw_inputs=nchw)
    results = exported.runner(resources=ONE_THREAD).run(feeds)
    for index, want in enumerate(reference.run(graph, [y.name for y in ys], feeds)):
        assert_close(results[str(index)], want)
    return [node.op_type for node in exported.skeleton.graph.node]


@each(
    [
        case("ConcatV2", many(X, X + 1), -1),
        case("Pack", many(X, X + 1), axis=1),
        case("Unpack", X, num=4, axis=1),
        case("SplitV", X, [3, -1], 3, num_split=2),
        case("Pad", X, BORDERS),
        *(case("MirrorPad", X, BORDERS, mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
        case("Slice", X, [0, 1, 2, 3], [-1, 2, 3, -1]),
        case(
            "StridedSlice",
            X,
            [0, -1, 0, 5],
            [0, 0, 0, 1],
            [1, 1, 1, -2],
            begin_mask=1,
            end_mask=1,
            shrink_axis_mask=2,
            new_axis_mask=4,
        ),
        case("Tile", X, [1, 2, 3, 4]),
        case("ReverseV2", X, [1, -1]),
        case("ExpandDims", X[:, 0], -3),
        case("Squeeze", X[:, :1], squeeze_dims=[-3]),
        case("DepthToSpace", X, block_size=2),
        case("SpaceToDepth", X, block_size=2),
    ]
)
def test_channels_stay_first(case):
    graph = gd.Graph()
    node, feeds = add_case(graph, case, "first size unknown")
    rank = gd.infer_shapes(graph)[node.output()].rank
    order = graph.constant([0, rank - 1, *range(1, rank - 1)])
    ys = [graph.add_op("Transpose", [y, order]).output() for y in node.outputs]
    assert not {"Transpose", "Reshape"} & set(checked_ops(graph, feeds, ys, list(feeds)))


@pytest.mark.parametrize("step", [-2, -1, 1, 3])
@pytest.mark.parametrize("is_fed", [False, True])
def test_bounds_are_clamped_as_in_tensorflow(step, is_fed):
    graph, feeds, bounds = gd.Graph(), {"x:0": floats(4)}, []
    x, strides = image(graph, [None]), graph.constant([step])
    for index, bound in enumerate([-9, -4, -1, 0, 2, 2**31 - 1]):
        bounds.append(graph.constant([bound]))
        if is_fed:
            attrs = {"dtype": gd.int32, "shape": [1]}
            bounds[-1] = graph.add_op("Placeholder", name=f"bound{index}", attrs=attrs).output()
            feeds[bounds[-1].name] = np.int32([bound])
    ys = [graph.add_op("StridedSlice", [x, *pair, strides]).output() for pair in itertools.product(bounds, repeat=2)]
    assert "Slice" in checked_ops(graph, feeds, ys)


def test_padded_zeros_count_in_a_max_pool():
    graph = gd.Graph()
    padded = graph.add_op("Pad", [image(graph, X.shape), graph.constant([[0, 0], [1, 1], [1, 1], [0, 0]])]).output()
    y = graph.add_op("MaxPool", [padded], attrs={"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "VALID"})
    assert "Pad" in checked_ops(graph, {"x:0": X - 3}, [y.output()], ["x:0"])
