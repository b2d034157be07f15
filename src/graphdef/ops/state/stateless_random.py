"""Random ops that are pure functions of a seed. Those with a kernel give TensorFlow's values on a CPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import UnsupportedError
from graphdef.ops.state._philox import Philox, draw
from graphdef.ops.state.handles import scalar_int
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require
from graphdef.shapes import SCALAR, Shape
from graphdef.tensors import Array

_PHILOX, _AUTOMATIC = 1, 3
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_DISTRIBUTIONS = {
    "StatelessRandomUniform": "uniform",
    "StatelessRandomNormal": "normal",
    "StatelessTruncatedNormal": "truncated_normal",
    "StatelessRandomUniformFullInt": "bits",
}


def _joined(numbers: Array, bits: int) -> int:
    """The lowest comes first."""
    return sum(int(number) % 2**bits << bits * place for place, number in enumerate(numbers))


def _from_seed(seed: Array) -> Philox:
    require(seed.shape == (2,), "the seed must have shape [2]")
    (words,) = Philox(_SCRAMBLING_KEY, _joined(seed, 64)).blocks(np.arange(1))
    return Philox(_joined(words[:2], 32), _joined(words[2:], 32) << 64)


def require_philox(algorithm: Array) -> None:
    if scalar_int(algorithm, "the algorithm") not in (_PHILOX, _AUTOMATIC):
        raise UnsupportedError(f"the algorithm {int(algorithm)} is not implemented; Philox is")


def _from_key(key: Array, counter: Array, algorithm: Array) -> Philox:
    require_philox(algorithm)
    require(key.shape == (1,), "the key must have shape [1]")
    require(counter.ndim == 1 and len(counter) >= 2, "the counter must be a vector of at least two numbers")
    return Philox(int(key[0]), _joined(counter[:2], 64))


@shape("StatelessRandomGetAlg")
def algorithm_shape() -> Shape:
    return SCALAR


@kernel("StatelessRandomGetAlg")
def algorithm() -> int:
    return _PHILOX


@shape("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_counter_shape(seed: Fact) -> tuple[Shape, Shape, Shape]:
    seed.shape.merge([2])
    return Shape([1]), Shape([2]), SCALAR


@kernel("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_counter(seed: Array) -> tuple[Array, Array, int]:
    """Only the second op has the third output."""
    start = _from_seed(seed)
    return np.array([start.key], np.uint64), np.array([0, start.counter >> 64], np.uint64), _PHILOX


@shape(
    *_DISTRIBUTIONS,
    *("StatelessRandomUniformInt", "StatelessRandomGammaV2", "StatelessRandomPoisson", "StatelessRandomBinomial"),
    "StatelessParameterizedTruncatedNormal",
)
def seeded_shape(sizes: Fact, seed: Fact, *parameters: Fact) -> Shape:
    seed.shape.merge([2])
    return sizes.as_shape()


@shape(*(f"{op}V2" for op in _DISTRIBUTIONS), "StatelessRandomUniformIntV2", "StatelessRandomGammaV3")
def keyed_shape(sizes: Fact, key: Fact, counter: Fact, algorithm: Fact, *parameters: Fact) -> Shape:
    key.shape.merge([1])
    counter.with_rank(1)
    algorithm.with_rank(0)
    return sizes.as_shape()


def _kernel_for(distribution: str, make: Callable[..., Philox]) -> Callable[..., Array]:
    def run(sizes: Array, *source: Array, dtype: DType) -> Array:
        return draw(getattr(make(*source), distribution), sizes, dtype)

    return run


for _op, _distribution in _DISTRIBUTIONS.items():
    kernel(_op, expands=True)(_kernel_for(_distribution, _from_seed))
    kernel(f"{_op}V2", expands=True)(_kernel_for(_distribution, _from_key))


@kernel("StatelessRandomUniformInt", expands=True)
def integers(sizes: Array, seed: Array, low: Array, high: Array, *, dtype: DType) -> Array:
    return draw(_from_seed(seed).integers, sizes, dtype, low, high)


@kernel("StatelessRandomUniformIntV2", expands=True)
def integers_v2(
    sizes: Array, key: Array, counter: Array, alg: Array, low: Array, high: Array, *, dtype: DType
) -> Array:
    return draw(_from_key(key, counter, alg).integers, sizes, dtype, low, high)
