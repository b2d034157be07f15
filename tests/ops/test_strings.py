import numpy as np

from support.op_cases import SPECIAL, case, check_case, each, floats, ints, many

TEXTS = [t.encode() for t in ("", " a  b\tc ", "Hello, World!\n", "Ünï ΣΑΣ ß İ\u212a", "a,b,,c,", "x\0", "ab\nba 12\v")]
GRID = [[b"a", b"bc", b""], [b"d", b"e", b"fgh"]]
NONE = np.empty((0,), object)
KERAS_PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'
PATTERNS = [
    *(
        KERAS_PUNCTUATION,
        "[[:punct:]]",
        "[^[:alpha:][:space:]]+",
        r"\s+",
        r"\W",
        r"\pL+",
        r"\P{Lu}",
        "",
        "a*",
        "b*?",
        ".",
    ),
    *("(?s).*", "^a|$", "(?m)^.|a$", r"\b", "(?i)[h-k]|σ", "(?i:A)b", "(?U)l+", "l{2}|,{,2}", r"\Q,b\E", "[]a-]"),  # noqa: RUF001
    *(r"\x41|\x{df}|\054", "(?P<name>a|ab)(,)?", r"\d\z", "|a"),
]
NGRAMS = {"separator": " ", "left_pad": "<", "right_pad": ">"}
FORMATS = [{}, {"precision": 2}, {"scientific": True}, {"shortest": True}, *({"width": 12, "fill": f} for f in "0-+ ")]

CASES = [
    *(case("AsString", SPECIAL, **attrs) for attrs in FORMATS),
    *(case("AsString", floats(2, dtype=t)) for t in ("float16", "float64", "complex64")),
    *(case("AsString", x, **attrs) for x in (ints(4), [True, False], GRID) for attrs in ({}, {"width": 6})),
    case("AsString", ints(2, 2, dtype="int64"), width=4, fill="0"),
    case("AsString", ints(2), precision=2, fails=True),
    case("StringJoin", many(GRID, b"-", GRID), separator="é"),
    case("StringJoin", many(b"a", b"b")),
    case("StringJoin", many(GRID, GRID[0]), fails=True),
    *(case("ReduceJoin", GRID, axes, separator="+") for axes in (0, -1, [0, 1], [1, 0], ints(0))),
    case("ReduceJoin", GRID, [1], keep_dims=True),
    case("ReduceJoin", NONE, 0),
    case("ReduceJoin", GRID, 2, fails=True),
    *(case("StringSplit", TEXTS, sep, skip_empty=skip) for sep in (b"", b",", b" ,^") for skip in (True, False)),
    *(case("StringSplitV2", TEXTS, sep, maxsplit=n) for sep in (b"", b",", b",,") for n in (-1, 0, 1, 3)),
    case("StringSplitV2", NONE, b""),
    case("StringSplitV2", GRID, b"", fails=True),
    *(
        case(
            "StringNGrams",
            TEXTS,
            [0, 1, 1, 7],
            ngram_widths=widths,
            pad_width=pad,
            preserve_short_sequences=keep,
            **NGRAMS,
        )
        for widths, pad, keep in (([1, 2], 0, False), ([3], -1, False), ([5], 1, True), ([2], 0, True), ([2], 4, False))
    ),
    *(case(op, TEXTS, encoding=e) for op in ("StringLower", "StringUpper") for e in ("", "utf-8")),
    *(case(op, x) for op in ("StringStrip", "StringLength") for x in (TEXTS, b" a", NONE)),
    case("StringLength", TEXTS, unit="UTF8_CHAR"),
    *(case("Substr", TEXTS[1:], a, n, unit=u) for a, n in ((1, 3), (-2, 9), (2, -1)) for u in ("BYTE", "UTF8_CHAR")),
    *(case("Substr", b"abcd", -2, -1, unit=u, fails=u != "BYTE") for u in ("BYTE", "UTF8_CHAR")),
    case("Substr", GRID, [0, 1, 0], [1, 1, 2]),
    case("Substr", b"abc", 4, 1, fails=True),
    *(case("StaticRegexReplace", [*TEXTS, b"a\xffb"], pattern=p, rewrite=r"<\0>") for p in PATTERNS),
    *(case("StaticRegexFullMatch", TEXTS, pattern=p) for p in (".*", r"[\w,]*", "a|a,b.*")),
    *(case("RegexReplace", TEXTS, b"(a)|(b)", rb"\2\\\1", replace_global=g) for g in (True, False)),
    case("RegexFullMatch", GRID, b"[a-e]+"),
    *(case("StaticRegexReplace", TEXTS, pattern=p, rewrite="-") for p in (r"\p{Greek}", r"\C", "(a*)*")),
    case(
        "StaticRegexReplace", b"\xe0\x80\x80a\xf4\x90\x80\x80\xed\xa0\x80\xf0\x9f\x98\x80\xc3", pattern="", rewrite="-"
    ),
    case("StaticRegexFullMatch", b"a" * 80 + b"b", pattern="(a+)+"),
    *(
        case("RegexFullMatch", GRID, p, fails=True)
        for p in (b"(", b")", b"[a", b"a**", b"(?=a)", rb"(a)\1", b"a{1001}")
    ),
    *(
        case(op, x, num_buckets=2**62 + 1)
        for op in ("StringToHashBucket", "StringToHashBucketFast")
        for x in (TEXTS, b"x" * 99)
    ),
    case("StringToHashBucketStrong", TEXTS, num_buckets=2**62 + 1, key=[133, -137]),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
