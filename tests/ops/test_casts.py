import numpy as np

import graphdef as gd
from graphdef.inference.engine import Inferrer

from support.op_cases import SPECIAL, case, check_case, each, floats, ints

TYPES = [gd.as_dtype(name) for name in ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex64"]]
NARROWINGS = [("float32", "bfloat16"), ("float32", "float16"), ("float64", "float32"), ("complex128", "complex64")]


def bitcast(x, dtype, **options):
    is_cast = x.dtype.kind == "i" and x.itemsize == gd.as_dtype(dtype).size
    return case("Bitcast", x, type=gd.as_dtype(dtype), onnx=is_cast or "only an integer", **options)


CASES = [
    # A narrow type rounds the steps of finite differences away.
    *(case("Cast", np.array([0, 0.7, 2.5, 99]).astype(a.numpy), DstT=b, smooth=False) for a in TYPES for b in TYPES),
    *(case("Cast", np.complex64([1j, 2 - 1j]), DstT=gd.as_dtype(t)) for t in ("bool", "float32")),
    *(
        case("Cast", SPECIAL, DstT=gd.as_dtype(t), Truncate=True, onnx=t != "bfloat16" or "Truncate|bfloat16")
        for t in ("bool", "bfloat16", "float64")
    ),
    case("Cast", floats(9) * 3, DstT=gd.as_dtype("int32")),
    case("Cast", np.int64([-1, 300, 2**40]), DstT=gd.as_dtype("uint8")),
    *(
        case(
            "Cast",
            floats(20, dtype=a),
            DstT=gd.as_dtype(b),
            Truncate=truncate,
            tolerance=1e-12,
            smooth=False,
            onnx=not truncate or "Truncate|bfloat16",
        )
        for a, b in NARROWINGS
        for truncate in (False, True)
    ),
    case("Cast", [b"1"], DstT=gd.as_dtype("int32"), fails=True),
    *(bitcast(x, t) for x in (floats(2, 3), floats(), floats(0)) for t in ("int32", "uint8")),
    bitcast(ints(3, 2), "int64"),
    bitcast(ints(3, 2), "uint32"),
    bitcast(ints(3), "int64", fails=True),
    case("Cast", floats(2, 3), DstT=gd.as_dtype("float64")),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


def test_sizes_are_carried_through_casts_and_arithmetic():
    graph = gd.Graph()
    x = graph.add_op("Placeholder", attrs={"dtype": gd.as_dtype("float32"), "shape": [None, 3]}).output()
    sizes = graph.add_op("Cast", [graph.add_op("Shape", [x]).output()], attrs={"DstT": gd.as_dtype("int64")}).output()
    doubled = graph.add_op("Mul", [sizes, graph.constant(np.int64(2))]).output()
    widened = graph.add_op("BroadcastArgs", [doubled, graph.constant(np.int64([5, 1, 1]))]).output()
    assert Inferrer().infer(graph).of(widened).ints() == [5, None, 6]
