from support.op_cases import SPECIAL, case, check_case, each, floats, ints

ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

CASES = [
    *(
        case(op, floats(2, 3, dtype=t, low=-8, high=8))
        for op in [*ACTIVATIONS, "Softmax", "LogSoftmax"]
        for t in FLOATS
    ),
    *(case(op, x) for op in ACTIVATIONS for x in (SPECIAL, floats(), floats(0, 3))),
    *(case(op, ints(2, 3, low=-9, high=9)) for op in ("Relu", "Relu6")),
    *(case(f"{op}Grad", floats(2, 3), floats(2, 3, low=-8, high=8, seed=1)) for op in ACTIVATIONS),
    case("LeakyRelu", floats(4), alpha=1.5),
    case("LeakyReluGrad", floats(4), floats(4, seed=1), alpha=-0.5),
    *(case(op, x) for op in ("Softmax", "LogSoftmax") for x in (floats(2, 3, 4) * 100, floats(3), floats(0, 3))),
    case("Softmax", floats(), fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
