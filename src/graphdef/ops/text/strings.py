"""Formatting, joining, splitting, matching and hashing strings."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from graphdef.ops.array.ragged_rows import as_sparse, lengths_of, splits_of
from graphdef.ops.text import _regex
from graphdef.ops.text.string_tensors import encoded, fingerprint, mapped, murmur_hash, one_string, sip_hash
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import axis_in, broadcast, require, same_shape
from graphdef.rules.kernel_calls import check_fits
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array


@shape("AsString", "StringLower", "StringUpper", "StringStrip", "StringLength", "UnicodeScript", "UnicodeTranscode")
@shape("StaticRegexReplace", "StaticRegexFullMatch")
@shape("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def elementwise_shape(x: Fact) -> Fact | Shape:
    return x.alike()


@kernel("AsString", widens=True)
def as_string(x: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Array:
    kind = x.dtype.kind
    require(kind in "fc" or not (scientific or shortest or precision >= 0), "only floats have a precision or notation")
    require(not (scientific and shortest), "scientific and shortest exclude each other")
    require(fill in ("", " ", "+", "-", "0", "#"), "the fill must be a space or one of + - 0 #")
    require(kind in "fciubO", f"{x.dtype} cannot be formatted")
    check_fits(x.shape, max(width, precision, 1))
    if kind == "b":
        return mapped(lambda item: b"true" if item else b"false", x)
    if kind == "O":
        return mapped(lambda item: item.ljust(width) if fill == "-" else item.rjust(width), x)
    letter = "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    flag = "" if kind == "u" and fill in (" ", "+") else fill
    form = encoded(f"%{flag}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}")

    def spelled(number: float) -> bytes:
        if math.isfinite(number):
            return form % number
        sign = "-" if math.copysign(1, number) < 0 else fill if fill in (" ", "+") else ""
        word = encoded(f"{sign}{abs(number)}")
        return word.ljust(width) if fill == "-" else word.rjust(width)

    return mapped((lambda z: b"(%b,%b)" % (spelled(z.real), spelled(z.imag))) if kind == "c" else spelled, x)


@shape("StringFormat")
def string_format_shape(inputs: list[Fact]) -> Shape:
    return SCALAR


@shape("StringJoin")
def string_join_shape(inputs: list[Fact]) -> Shape:
    if all(item.rank == 0 for item in inputs):
        return SCALAR
    return same_shape(item.shape for item in inputs if item.rank)


@kernel("StringJoin")
def string_join(inputs: list[Array], *, separator: str) -> Array:
    require(len({item.shape for item in inputs if item.ndim}) <= 1, "the inputs must be scalars or of one shape")
    parts, between = np.broadcast_arrays(*inputs), encoded(separator)
    return np.array([between.join(row) for row in zip(*(part.flat for part in parts))], object).reshape(parts[0].shape)


@shape("ReduceJoin")
def reduce_join_shape(x: Fact, axes: Fact, *, keep_dims: bool) -> Shape:
    axes.with_rank_at_most(1)
    given = axes.known_ints()
    if x.rank is None or given is None:
        return Shape.of_rank(x.rank) if keep_dims else UNKNOWN
    joined = {axis_in(axis, x.rank) for axis in given}
    return Shape(1 if axis in joined else size for axis, size in enumerate(x.shape) if keep_dims or axis not in joined)


@kernel("ReduceJoin")
def reduce_join(x: Array, axes: Array, *, keep_dims: bool, separator: str) -> Array:
    joined = [axis_in(axis, x.ndim) for axis in axes.ravel().tolist()]
    require(len(set(joined)) == len(joined), "an axis is given twice")
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    sizes = [x.shape[axis] for axis in kept]
    # The axis that is named first is joined first, so it varies fastest.
    rows = x.transpose(kept + joined[::-1]).reshape(math.prod(sizes), math.prod(x.shape[axis] for axis in joined))
    result = np.array([encoded(separator).join(row) for row in rows.tolist()], object).reshape(sizes)
    return np.expand_dims(result, joined) if keep_dims else result


@shape("StringSplit", "StringSplitV2")
def string_split_shape(x: Fact, separator: Fact) -> tuple[Shape, Shape, Shape]:
    x.with_rank(1)
    separator.with_rank(0)
    return Shape([None, 2]), Shape([None]), Shape([2])


@kernel("StringSplit")
def string_split(x: Array, delimiters: Array, *, skip_empty: bool) -> tuple[Array, Array, Array]:
    require(x.ndim == 1, "the strings must be in a vector")
    any_of = one_string(delimiters, "delimiter")
    split = re.compile(b"[%b]" % re.escape(any_of)).split if any_of else re.compile(b".", re.DOTALL).findall
    return as_sparse([[token for token in split(text) if token or (text and not skip_empty)] for text in x], object)


@kernel("StringSplitV2")
def string_split_v2(x: Array, separator: Array, *, maxsplit: int) -> tuple[Array, Array, Array]:
    require(x.ndim == 1, "the strings must be in a vector")
    between = one_string(separator, "separator") or None

    def split(text: bytes) -> list[bytes]:
        tokens = text.split(between, maxsplit) if maxsplit else [text]
        # The rest after the last split is a token even when it is empty.
        return [*tokens, b""] if between is None and 0 < maxsplit == len(tokens) else tokens

    return as_sparse(list(map(split, x)), object)


@shape("StringNGrams")
def ngrams_shape(tokens: Fact, splits: Fact) -> tuple[Shape, Shape]:
    tokens.with_rank(1)
    return Shape([None]), splits.with_rank(1)


@kernel("StringNGrams")
def ngrams(
    tokens: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[list[bytes], Array]:
    require(tokens.ndim == 1 and min(ngram_widths, default=1) > 0, "a vector of tokens and positive widths are needed")
    if not tokens.size:
        return [], np.zeros_like(splits)

    def grams(row: list[bytes], width: int) -> list[bytes]:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        check_fits([len(row) + margin, width if margin else 1], 8)
        padded = [encoded(left_pad)] * margin + row + [encoded(right_pad)] * margin
        return [encoded(separator).join(padded[start : start + width]) for start in range(len(padded) - width + 1)]

    rows = []
    for start, length in zip(splits, lengths_of(splits, len(tokens))):
        row = tokens[start : start + length].tolist()
        found = [gram for width in ngram_widths for gram in grams(row, width)]
        if preserve_short_sequences and row and not found:
            require(pad_width >= 0, "keeping short sequences needs a pad_width of 0 or more")
            found = grams(row, len(row) + 2 * pad_width)
        rows.append(found)
    return [gram for row in rows for gram in row], splits_of([len(row) for row in rows])


def _recased(x: Array, method: str, encoding: str) -> Array:
    require(encoding in ("", "utf-8"), "the encoding must be utf-8, or empty for ASCII")
    if not encoding:
        return mapped(getattr(bytes, method), x)
    # TensorFlow hands ICU a C string, which ends at the first NUL.
    return mapped(lambda text: getattr(text.partition(b"\0")[0].decode("utf-8", "replace"), method)().encode(), x)


@kernel("StringLower")
def string_lower(x: Array, *, encoding: str) -> Array:
    return _recased(x, "lower", encoding)


@kernel("StringUpper")
def string_upper(x: Array, *, encoding: str) -> Array:
    return _recased(x, "upper", encoding)


@kernel("StringStrip")
def string_strip(x: Array) -> Array:
    return mapped(bytes.strip, x)


_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


@kernel("StringLength")
def string_length(x: Array, *, unit: str) -> Array:
    return mapped(len if unit == "BYTE" else lambda text: sum(byte >> 6 != 2 for byte in text), x, np.int32)


@shape("Substr")
def substr_shape(x: Fact, start: Fact, length: Fact) -> Shape:
    return broadcast(x.shape, start.shape.merge(length.shape))


@kernel("Substr")
def substr(x: Array, start: Array, length: Array, *, unit: str) -> Array:
    require(start.shape == length.shape, "the positions and the lengths must have one shape")

    def part(text: bytes, first: int, count: int) -> bytes:
        units: Any = text if unit == "BYTE" else _CHARACTER.findall(text)
        require(abs(first) <= len(units), f"the position {first} is outside a string of length {len(units)}")
        rest = units[first:]
        if unit == "BYTE":
            return rest if count < 0 else rest[:count]
        require(first >= 0 or count >= 0, "a position and a length in characters cannot both be negative")
        return b"".join(rest[: max(count, 0)])

    cases = np.broadcast(x, start, length)
    return np.array([part(text, int(first), int(count)) for text, first, count in cases], object).reshape(cases.shape)


@shape("RegexReplace", "RegexFullMatch")
def regex_shape(x: Fact, *patterns: Fact) -> Fact | Shape:
    for pattern in patterns:
        pattern.with_rank(0)
    return x.alike()


@kernel("StaticRegexReplace")
def static_regex_replace(x: Array, *, pattern: str | bytes, rewrite: str | bytes, replace_global: bool) -> Array:
    regex = _regex.compiled(encoded(pattern))
    pieces = _regex.template(encoded(rewrite), regex)
    return mapped(lambda text: _regex.replaced(regex, pieces, text, replace_global), x)


@kernel("RegexReplace")
def regex_replace(x: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    old, new = one_string(pattern, "pattern"), one_string(rewrite, "replacement")
    return static_regex_replace(x, pattern=old, rewrite=new, replace_global=replace_global)


@kernel("StaticRegexFullMatch")
def static_regex_full_match(x: Array, *, pattern: str | bytes) -> Array:
    regex = _regex.compiled(encoded(pattern))
    return mapped(lambda text: regex.fullmatch(text) is not None, x, bool)


@kernel("RegexFullMatch")
def regex_full_match(x: Array, pattern: Array) -> Array:
    return static_regex_full_match(x, pattern=one_string(pattern, "pattern"))


@kernel("StringToHashBucket")
def hash_bucket(x: Array, *, num_buckets: int) -> Array:
    return mapped(lambda text: murmur_hash(text) % num_buckets, x, np.int64)


@kernel("StringToHashBucketFast")
def hash_bucket_fast(x: Array, *, num_buckets: int) -> Array:
    return mapped(lambda text: fingerprint(text) % num_buckets, x, np.int64)


@kernel("StringToHashBucketStrong")
def hash_bucket_strong(x: Array, *, num_buckets: int, key: list[int]) -> Array:
    return mapped(lambda text: sip_hash(key, text) % num_buckets, x, np.int64)


@shape("UnicodeDecode")
def unicode_decode_shape(x: Fact) -> tuple[Shape, Shape]:
    count = x.shape.num_elements
    return Shape([None if count is None else count + 1]), Shape([None])


@shape("UnicodeDecodeWithOffsets")
def unicode_decode_with_offsets_shape(x: Fact) -> tuple[Shape, Shape, Shape]:
    return *unicode_decode_shape(x), Shape([None])


@shape("UnicodeEncode")
def unicode_encode_shape(codes: Fact, splits: Fact) -> Shape:
    codes.with_rank(1)
    count = splits.with_rank(1)[0]
    require(count != 0, "row splits cannot be empty")
    return Shape([count and count - 1])
