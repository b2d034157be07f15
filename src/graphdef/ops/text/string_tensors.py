"""String tensors, and the hashes that TensorFlow takes of strings."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphdef.rules.dims import require
from graphdef.tensors import Array

MASK = 2**64 - 1
_MURMUR = 0xC6A4A7935BD1E995


def encoded(text: str | bytes) -> bytes:
    """The bytes of an attribute, or of text that came from `decoded`."""
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def decoded(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode("utf-8", "surrogateescape")


def mapped(function: Callable[[Any], Any], x: Array, dtype: Any = object) -> Array:
    return np.array([function(item) for item in x.ravel().tolist()], dtype).reshape(x.shape)


def one_string(x: Array, what: str) -> bytes:
    require(x.ndim == 0, f"the {what} must be a scalar")
    return x.item()


def fingerprint(data: bytes) -> int:
    import farmhash

    return farmhash.Fingerprint64(data)


def _mixed(value: int) -> int:
    value = value * _MURMUR & MASK
    return value ^ value >> 47


def joined_fingerprints(first: int, second: int) -> int:
    return _mixed(_mixed(first ^ _MURMUR ^ (_mixed(second) * _MURMUR & MASK)))


def murmur_hash(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    state = 0xDECAFCAFFE ^ (len(data) * _MURMUR & MASK)
    whole = len(data) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        state = (state ^ _mixed(word) * _MURMUR) * _MURMUR & MASK
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MURMUR & MASK
    return _mixed(state ^ state >> 47)


def sip_hash(key: Sequence[int], data: bytes) -> int:
    """SipHash-2-4."""
    require(len(key) == 2, "the key of a strong hash must have two elements")
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    state = [(key[index % 2] & MASK) ^ constant for index, constant in enumerate(constants)]

    def rotated(value: int, bits: int) -> int:
        return (value << bits | value >> 64 - bits) & MASK

    def stir(rounds: int) -> None:
        for _ in range(rounds):
            for total, other, bits, swap in ((0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)):
                added = state[total] + state[other] & MASK
                state[total], state[other] = rotated(added, swap), rotated(state[other], bits) ^ added

    for (word,) in struct.iter_unpack("<Q", data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])):
        state[3] ^= word
        stir(2)
        state[0] ^= word
    state[2] ^= 0xFF
    stir(4)
    return state[0] ^ state[1] ^ state[2] ^ state[3]
