from support.op_cases import case, check_case, each, floats, ints

IMAGES, TIES = floats(2, 4, 5, 3, low=0, high=1), ints(6, 6, 3, dtype="float32", low=0, high=3) / 2
ADJUSTMENTS = ["AdjustContrastv2", "AdjustHue", "AdjustSaturation"]

CASES = [
    *(
        case(op, x)
        for op in ("RGBToHSV", "HSVToRGB")
        for x in (IMAGES, TIES, floats(9, 3), floats(3, dtype="float64"), floats(0, 3))
    ),
    *(
        case(op, x, amount)
        for op in ADJUSTMENTS
        for x, amount in [(IMAGES, 0.3), (TIES, -0.4), (IMAGES * 255, 1.7), (floats(4, 4, 3), 0.6), (IMAGES[:0], 0.5)]
    ),
    *(case(op, floats(2, 3), 0.5, fails=True) for op in ADJUSTMENTS),
    case("RGBToHSV", floats(2, 4), fails=True),
    case("AdjustHue", floats(2, 2, 4), 0.5, fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
