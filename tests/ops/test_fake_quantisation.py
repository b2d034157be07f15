import numpy as np

from support.op_cases import case, check_case, each, floats

X, GRAD = floats(4, 9, 3, low=-7, high=7), floats(4, 9, 3, seed=1)
HALVES = np.arange(-12, 12, dtype=np.float32) / 2
LOWS, HIGHS = [-3.1, 0.0, 0.4], [2.2, 0.0, 5.0]
WIDTHS = [{}, {"num_bits": 3, "narrow_range": True}]
ROUND_TRIP = "QuantizeAndDequantizeV2"

CASES = [
    *(case("FakeQuantWithMinMaxArgs", X, min=-3.1, max=2.2, **width) for width in WIDTHS),
    *(case("FakeQuantWithMinMaxArgs", x, min=-3.5, max=3.5, num_bits=3) for x in (HALVES, X[:0])),
    *(case("FakeQuantWithMinMaxArgsGradient", GRAD, X, **width) for width in WIDTHS),
    *(case("FakeQuantWithMinMaxVars", X, *bounds, **width) for bounds in zip(LOWS, HIGHS) for width in WIDTHS),
    *(case("FakeQuantWithMinMaxVarsGradient", GRAD, X, *bounds) for bounds in zip(LOWS, HIGHS)),
    *(case("FakeQuantWithMinMaxVarsPerChannel", X, LOWS, HIGHS, **width) for width in WIDTHS),
    *(case("FakeQuantWithMinMaxVarsPerChannelGradient", GRAD, X, LOWS, HIGHS, **width) for width in WIDTHS),
    case("FakeQuantWithMinMaxArgs", X, min=1.0, max=1.0, fails=True),
    case("FakeQuantWithMinMaxVars", X, -1.0, 1.0, num_bits=17, fails=True),
    case("FakeQuantWithMinMaxVarsPerChannel", X, [0.0], [1.0], fails=True),
    *(
        case(ROUND_TRIP, X, -3.1, 2.2, signed_input=signed, range_given=given, **width)
        for signed in (True, False)
        for given in (True, False)
        for width in WIDTHS
    ),
    *(
        case(ROUND_TRIP, HALVES, -4.0, 3.0, num_bits=3, range_given=True, round_mode=mode)
        for mode in ("HALF_UP", "HALF_TO_EVEN")
    ),
    *(case(ROUND_TRIP, x, *np.zeros(2, x.dtype)) for x in (X * 0, X[:0], X.astype("float64"))),
    case("QuantizeAndDequantizeV4", X, -3.1, 2.2, range_given=True),
    case("QuantizeAndDequantizeV4", X, LOWS, HIGHS, axis=2),
    case("QuantizeAndDequantizeV3", X, LOWS, HIGHS, 6, axis=2, range_given=False),
    case("QuantizeAndDequantizeV3", X, -3.1, 2.2, 5),
    case(ROUND_TRIP, X, 1.0, -1.0, range_given=True, fails=True),
    case(ROUND_TRIP, X, LOWS, HIGHS, axis=3, fails=True),
]


for rounding in CASES:
    rounding.smooth = False  # the gradients pass straight through the steps


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
