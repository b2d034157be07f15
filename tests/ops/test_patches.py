from support.op_cases import SPECIAL, case, check_case, each, floats, ints

X = floats(2, 7, 6, 3)
SLIDES = [
    {"strides": [1, 2, 1, 1], "rates": [1, 1, 1, 1], "padding": "SAME"},
    {"strides": [1, 1, 2, 1], "rates": [1, 2, 3, 1], "padding": "SAME"},
    {"strides": [1, 2, 3, 1], "rates": [1, 2, 1, 1], "padding": "VALID"},
]
OTHERS = [ints(1, 4, 4, 3), floats(1, 4, 4, 3, dtype="float16"), floats(0, 4, 4, 3)]

CASES = [
    *(case("ExtractImagePatches", X, ksizes=[1, 3, 2, 1], **attrs) for attrs in SLIDES),
    *(case("ExtractImagePatches", x, ksizes=[1, 3, 2, 1], **SLIDES[0]) for x in OTHERS),
    *(
        case("ExtractVolumePatches", floats(2, 4, 5, 3, 2), ksizes=[1, 2, 3, 2, 1], strides=[1, 2, 1, 2, 1], padding=p)
        for p in ("SAME", "VALID")
    ),
    *(case("Dilation2D", X, floats(3, 2, 3), **attrs) for attrs in SLIDES),
    *(case("Dilation2D", x, ints(2, 2, 3).astype(x.dtype), **SLIDES[0]) for x in OTHERS),
    *(
        case(f"Dilation2DBackprop{of}", x.round(), floats(3, 2, 3).round(), floats(2, 4, 6, 3), **SLIDES[0])
        for of in ("Input", "Filter")
        for x in (X, X * 100)
    ),
    case("Dilation2DBackpropInput", X, floats(3, 2, 3), X, fails=True, **SLIDES[0]),
    case("Dilation2D", SPECIAL.reshape(1, 3, 3, 1), floats(1, 2, 1), **SLIDES[0]),
    case("Dilation2D", X, floats(3, 2, 2), fails=True, **SLIDES[0]),
    case("ExtractImagePatches", X[0], ksizes=[1, 3, 2, 1], fails=True, **SLIDES[0]),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
