"""The ONNX rules of layers must not refuse these, whatever is known of the sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphdef as gd

from support import reference
from support.onnx_export import ONE_THREAD, export
from support.op_cases import add_case, assert_close, case, each, floats, ints, new_graph, typed
from support.window_cases import run_case

X, W, VOLUME, W_3D = floats(2, 8, 7, 4), floats(3, 2, 4, 2), floats(2, 4, 5, 3, 2), floats(2, 3, 2, 2, 3)
VECTORS = [floats(4, low=0.5, seed=seed) for seed in range(4)]
CORNERS = floats(30, 2, low=0, high=1)
BOXES, SCORES = np.hstack([CORNERS, CORNERS + floats(30, 2, low=-0.6, high=0.6, seed=1)]), np.round(floats(30))
HALVES = np.arange(-256, 256, dtype=np.float32).reshape(2, 8, 8, 4) / 2
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
WINDOWS = [{"strides": [1, s, s, 1], "padding": padding} for s in (1, 2, 5) for padding in ("SAME", "VALID")]
EXPLICIT = {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 3, 0, 0, 0]}
SAME_3D = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}


def both_ways(op, x, weights, **attrs):
    forward = case(op, x, weights, **attrs)
    backward = f"{op}BackpropInput{'V2' if op == 'Conv3D' else ''}"
    return forward, case(backward, list(x.shape), weights, floats(*run_case(forward).shape), **attrs)


CASES = [
    *(c for op in ("Conv2D", "DepthwiseConv2dNative") for a in (*WINDOWS, EXPLICIT) for c in both_ways(op, X, W, **a)),
    *both_ways("Conv3D", VOLUME, W_3D, **SAME_3D),
    case("Conv2DBackpropInput", [8, 7], W, floats(2, 4, 4, 2), **WINDOWS[2]),
    case("Conv2D", X, floats(3, 2, 2, 6), dilations=[1, 2, 3, 1], **WINDOWS[2]),
    case("Conv", X, W, **WINDOWS[2]),
    case("Conv", floats(2, 3, 5, 4, 4), W, batch_dims=2, **WINDOWS[2]),
    *(case(op, X, ksize=[1, 3, 2, 1], **attrs) for op in ("MaxPool", "AvgPool") for attrs in WINDOWS),
    *(case(op, VOLUME, ksize=[1, 2, 3, 2, 1], **SAME_3D) for op in ("MaxPool3D", "AvgPool3D")),
    case("MaxPoolV2", X, [1, 3, 3, 1], [1, 2, 2, 1], padding="SAME"),
    *(case(op, X, VECTORS[0]) for op in ("BiasAdd", "BiasAddV1")),
    case("BiasAdd", X, floats(8), data_format="NCHW"),
    *(case("BiasAddGrad", X, data_format=layout) for layout in ("NHWC", "NCHW")),
    *(
        case(f"FusedBatchNorm{version}", x, *VECTORS, outputs=[0, 1, 2], data_format=layout, **mode)
        for version, x, layout in (
            ("", X, "NHWC"),
            ("V2", floats(2, 4, 3, 2), "NCHW"),
            ("V3", floats(1, 4, 9, 1), "NCHW"),
        )
        for mode in ({"is_training": False}, {}, {"exponential_avg_factor": 0.25})
    ),
    *(
        case("BatchNormWithGlobalNormalization", X, *VECTORS, variance_epsilon=0.01, scale_after_normalization=scales)
        for scales in (False, True)
    ),
    *(case("LRN", X, depth_radius=radius, bias=2.0, alpha=0.3, beta=0.75) for radius in (0, 1, 5)),
    case("SoftmaxCrossEntropyWithLogits", floats(3, 5), floats(3, 5, low=0, high=1)),
    case("SparseSoftmaxCrossEntropyWithLogits", floats(3, 5), [4, 0, 2]),
    *(
        case(op, X, size, **grid)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
        for grid in GRIDS
        for size in ([16, 21], [1, 3], [82, 46], [15, 13])
    ),
    *(case("FakeQuantWithMinMaxArgs", HALVES, min=-99.5, max=155.5, narrow_range=narrow) for narrow in (False, True)),
    *(case("FakeQuantWithMinMaxVars", HALVES, *bounds) for bounds in ((-100.5, 154.5), (0.0, 0.0), (3.0, 70.0))),
    case("FakeQuantWithMinMaxVarsPerChannel", X, -VECTORS[0], VECTORS[1], num_bits=4),
    *(
        case("Dequantize", typed(ints(2, 3, 4, dtype=stored, low=0, high=127), dtype), -1.3, 4.0, mode=mode)
        for stored, dtype in (("uint8", gd.as_dtype("quint8")), ("int8", gd.as_dtype("qint8")))
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ),
    case("NonMaxSuppression", BOXES, SCORES, 20, iou_threshold=0.1),
    case("NonMaxSuppressionV2", BOXES, SCORES, 20, 0.1),
    case("NonMaxSuppressionV3", BOXES, SCORES, 20, 0.1, 0.0),
    case("NonMaxSuppressionV4", BOXES, SCORES, 40, 0.1, 0.0, pad_to_max_output_size=True),
    case("NonMaxSuppressionV5", BOXES, SCORES, 40, 0.1, 0.0, 0.0, pad_to_max_output_size=True),
]
CONSTANT_PARAMETERS = ("MaxPoolV2", "NonMaxSuppressionV5")


def exported(graph, feeds, outputs, **settings):
    ends = gd.Signature({name: graph.tensor(name) for name in feeds}, {tensor.name: tensor for tensor in outputs})
    return export(graph, ends, **settings)


@each(CASES)
@pytest.mark.parametrize("known", ["all sizes", "channels"])
def test_against_tensorflow(case, known):
    """With only the channels known, sizes and weights are fed as well."""
    graph, inputs, feeds = new_graph(case), [], {}
    data = 2 if "BackpropInput" in case.op else 0
    for index, (array, dtype) in enumerate(case.arrays):
        if index != data and (known == "all sizes" or case.op in CONSTANT_PARAMETERS):
            inputs.append(graph.constant(array, dtype))
            continue
        sizes = [*[None] * (array.ndim - 1), array.shape[-1]] if index == data and known == "channels" else array.shape
        inputs.append(graph.add_op("Placeholder", attrs={"dtype": dtype, "shape": gd.Shape(sizes)}).output())
        feeds[inputs[-1].name] = array
    node = graph.add_op(case.op, inputs, attrs=case.attrs)
    outputs = [node.output(index) for index in case.outputs or range(node.num_outputs)]
    model, names = exported(graph, feeds, outputs), [tensor.name for tensor in outputs]
    onnx.checker.check_model(model.proto(), full_check=True)
    results = model.runner(resources=ONE_THREAD).run(feeds)
    for name, wanted in zip(names, reference.run(graph, names, feeds), strict=True):
        assert_close(results[name], wanted)


def test_layers_share_one_layout_and_fuse_into_the_convolution(tmp_path):
    graph = gd.Graph()
    conv, feeds = add_case(graph, case("Conv2D", X, floats(3, 3, 4, 4), **WINDOWS[2]), "weights")
    vectors = [graph.constant(vector) for vector in VECTORS]
    y = graph.add_op("BiasAdd", [conv.output(), vectors[0]]).output()
    y = graph.add_op("FusedBatchNormV3", [y, *vectors], attrs={"is_training": False}).output()
    y = graph.add_op("MaxPool", [y], attrs={"ksize": [1, 2, 2, 1], **WINDOWS[2]}).output()
    model = exported(graph, feeds, [y])
    assert [node.op_type for node in model.skeleton.graph.node].count("Transpose") == 2
    assert_close(model.runner().run(feeds)[y.name], reference.run(graph, [y.name], feeds)[0])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.proto().SerializeToString(), options)
    assert not {"Add", "BatchNormalization"} & {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}


@pytest.mark.parametrize(
    ("op", "mean", "deviation"), [("RandomUniform", 0.5, 12**-0.5), ("RandomStandardNormal", 0, 1)]
)
@pytest.mark.parametrize("seed", [0, 3])
def test_random_values_have_the_distribution_and_are_fresh(op, mean, deviation, seed):
    graph = gd.Graph()
    node, feeds = add_case(graph, case(op, [400, 500], dtype=gd.float32, seed=seed), "shapes")
    runtime = exported(graph, feeds, node.outputs).runner()
    first, second = (runtime.run(feeds)[node.output().name] for _ in range(2))
    assert first.shape == (400, 500)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.02)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
