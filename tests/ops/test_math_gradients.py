"""What the op tables do not check: complex numbers, higher orders, and slopes that TensorFlow gets wrong."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import add_case, assert_close, case, each, floats, many

A, B, ROW = (floats(*shape, dtype="complex64", seed=seed) for seed, shape in enumerate([(3, 3), (3, 3), (3,)]))
UNARY = ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Expm1", "Log", "Log1p", "Sin"]
UNARY += ["Sinh", "Square", "Tan", "Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal", "Inv", "Neg", "Conj"]
UNARY += ["Real", "Imag", "Angle", "ComplexAbs", "MatrixInverse"]
ZEROS, ONE = np.float64([[2, 0, 3, 4], [0, 2, 0, 3], [1, 2, 3, 0]]), np.int32(1)


@each(
    [
        *(case(op, A) for op in UNARY),
        *(case(op, A, ROW) for op in ("AddV2", "Sub", "Mul", "RealDiv", "DivNoNan")),
        *(case(op, A, ONE) for op in ("Sum", "Mean", "Cumsum")),
        *(case(op, A, B, adjoint=flag) for op in ("MatrixSolve", "MatrixTriangularSolve") for flag in (False, True)),
        *(case("MatMul", A, B, transpose_a=flag, transpose_b=not flag) for flag in (False, True)),
        *(case("BatchMatMulV2", A, B, adj_x=flag, adj_y=not flag) for flag in (False, True)),
        case("MatrixInverse", A, adjoint=True),
        case("Einsum", many(A, ROW), equation="ab,b->a"),
        case("Complex", floats(2, 3), floats(3)),
        case("Cast", A, DstT=gd.as_dtype("float32")),
        case("Cast", floats(3), DstT=gd.as_dtype("complex64")),
    ]
)
def test_complex_gradients_are_tensorflows(case):
    graph = gd.Graph()
    node, feeds = add_case(graph, case, "data as shapes")
    y, xs = node.output(), [x for x in node.inputs if not x.dtype.is_integer]
    weights = floats(*gd.infer_shapes(graph)[y].as_list(), dtype=y.dtype, seed=9)
    ours = gd.Session(graph).run(gd.gradients([y], xs, [weights]), feeds)
    with reference.imported(graph).as_default() as tf_graph, reference.session(tf_graph) as session:
        their_y, *their_xs = (tf_graph.get_tensor_by_name(tensor.name) for tensor in (y, *xs))
        theirs = session.run(tf.gradients(their_y, their_xs, tf.constant(weights)), feeds)
    for got, want in zip(ours, theirs, strict=True):
        assert_close(got, want, 1e-4)


@each([case("Pow", A, B), case("Prod", A, ONE), case("Cholesky", A), case("TanhGrad", A, B), case("Sign", A)])
def test_rules_for_real_numbers_refuse_complex_ones(case):
    graph = gd.Graph()
    node, _ = add_case(graph, case, "shapes")
    with pytest.raises(gd.UnsupportedError, match="real numbers only"):
        gd.gradients([node.output()], [node.inputs[0]], [A[0] if case.op == "Prod" else A])


@each(
    [
        *(case("Cumprod", ZEROS, ONE, exclusive=a, reverse=b) for a in (False, True) for b in (False, True)),
        case("ClipByValue", *(floats(9, dtype="float64", seed=seed) for seed in range(3))),
    ]
)
def test_slopes_at_zero_factors_and_crossed_bounds(case):
    graph = gd.Graph()
    node, feeds = add_case(graph, case, "data as shapes")
    assert gd.check_gradients(node.output(), [x for x in node.inputs if x.dtype.is_floating], feeds) < 1e-5


@each(
    [
        *(case(op, ZEROS + 0.5) for op in ("Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal", "Lgamma", "Digamma")),
        *(case(op, ZEROS + 0.5, ONE) for op in ("Prod", "Cumprod", "CumulativeLogsumexp", "EuclideanNorm")),
        case("Prod", ZEROS, ONE),
        case("Cumprod", ZEROS[::2], ONE),
    ]
)
def test_second_derivatives(case):
    graph = gd.Graph()
    node, feeds = add_case(graph, case, "data as shapes")
    (slope,) = gd.gradients([node.output()], [node.inputs[0]])
    assert gd.check_gradients(slope, [node.inputs[0]], feeds) < 1e-4
