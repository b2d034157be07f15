"""Random ops with state. Seeded, they repeat in each new session; the uniform and normal ones match TensorFlow."""

from __future__ import annotations

import math
import secrets
import threading

import numpy as np

from graphdef.dtypes import DType
from graphdef.ops.state._philox import BLOCKS_RESERVED, Philox, draw, spelled
from graphdef.ops.state.handles import held, require_scalars, scalar_int
from graphdef.ops.state.stateless_random import require_philox
from graphdef.rules import Fact, KernelContext, kernel, shape
from graphdef.rules.dims import broadcast, require
from graphdef.rules.values import Handle, Variable
from graphdef.shapes import Shape
from graphdef.tensors import Array

_SEEDS = ("seed", "seed2")


class _Stream:
    """Gives each execution of a node a stretch of the counter to itself."""

    def __init__(self, seed: int, seed2: int) -> None:
        if not seed and not seed2:
            seed, seed2 = secrets.randbits(64), secrets.randbits(64)
        self._key, self._counter = seed % 2**64, seed2 % 2**64 << 64
        self._lock = threading.Lock()

    def reserve(self, count: int) -> Philox:
        with self._lock:
            start = self._counter
            self._counter += count * BLOCKS_RESERVED
        return Philox(self._key, start)


def _stream(ctx: KernelContext) -> _Stream:
    return ctx.private(lambda: _Stream(ctx.node.attrs["seed"], ctx.node.attrs["seed2"]))


def _philox(ctx: KernelContext, sizes: Array) -> Philox:
    return _stream(ctx).reserve(math.prod(spelled(sizes)))


def _generator(ctx: KernelContext) -> np.random.Generator:
    start = _stream(ctx).reserve(1)
    return np.random.default_rng([start.key, start.counter])


@shape("RandomUniform", "RandomStandardNormal", "TruncatedNormal", "ParameterizedTruncatedNormal")
def drawn_shape(sizes: Fact, *parameters: Fact) -> Shape:
    return sizes.as_shape()


@kernel("RandomUniform", ignores=_SEEDS, expands=True)
def uniform(sizes: Array, *, dtype: DType, ctx: KernelContext) -> Array:
    return draw(_philox(ctx, sizes).uniform, sizes, dtype)


@kernel("RandomStandardNormal", ignores=_SEEDS, expands=True)
def normal(sizes: Array, *, dtype: DType, ctx: KernelContext) -> Array:
    return draw(_philox(ctx, sizes).normal, sizes, dtype)


@kernel("TruncatedNormal", ignores=_SEEDS, expands=True)
def truncated_normal(sizes: Array, *, dtype: DType, ctx: KernelContext) -> Array:
    return draw(_philox(ctx, sizes).truncated_normal, sizes, dtype)


@shape("RandomUniformInt")
def integers_shape(sizes: Fact, low: Fact, high: Fact) -> Shape:
    require_scalars(low, high)
    return sizes.as_shape()


@kernel("RandomUniformInt", ignores=_SEEDS, expands=True)
def integers(sizes: Array, low: Array, high: Array, *, Tout: DType, ctx: KernelContext) -> Array:
    return draw(_philox(ctx, sizes).integers, sizes, Tout, low, high)


@shape("RandomShuffle")
def shuffle_shape(x: Fact) -> Shape:
    return x.shape


@kernel("RandomShuffle", ignores=_SEEDS)
def shuffle(x: Array, *, ctx: KernelContext) -> Array:
    return x[_generator(ctx).permutation(len(x))] if x.ndim else x


@shape("Multinomial", "StatelessMultinomial")
def multinomial_shape(logits: Fact, count: Fact, seed: Fact | None = None) -> Shape:
    count.with_rank(0)
    return Shape([logits.with_rank(2)[0], count.scalar()])


@kernel("Multinomial", ignores=_SEEDS, expands=True)
def multinomial(logits: Array, count: Array, *, ctx: KernelContext) -> Array:
    """A logit that is not finite is never drawn. A row of only those gives the number of classes."""
    require(logits.ndim == 2 and logits.shape[1], "the logits must be a matrix with at least one class")
    finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    weights = np.nan_to_num(np.exp(finite - finite.max(axis=1, keepdims=True)))
    bounds = np.cumsum(weights, axis=1)
    points = _generator(ctx).random((len(logits), scalar_int(count, "the number of samples"))) * bounds[:, -1:]
    return np.array([np.searchsorted(*row, side="right") for row in zip(bounds, points)]).reshape(points.shape)


@shape("RandomGamma", "RandomPoisson", "RandomPoissonV2")
def per_parameter_shape(sizes: Fact, parameter: Fact) -> Shape:
    return sizes.as_shape() + parameter.shape


@kernel("RandomGamma", ignores=_SEEDS, expands=True)
def gamma(sizes: Array, alpha: Array, *, ctx: KernelContext) -> Array:
    return _generator(ctx).standard_gamma(alpha.astype(np.float64), (*spelled(sizes), *alpha.shape))


@shape("RandomGammaGrad")
def gamma_grad_shape(alpha: Fact, sample: Fact) -> Shape:
    return broadcast(alpha.shape, sample.shape)


@kernel("RandomPoisson", "RandomPoissonV2", ignores=_SEEDS, expands=True)
def poisson(sizes: Array, rate: Array, *, ctx: KernelContext) -> Array:
    return _generator(ctx).poisson(rate.astype(np.float64), (*spelled(sizes), *rate.shape))


@shape("RngReadAndSkip")
def read_and_skip_shape(resource: Fact, algorithm: Fact, count: Fact) -> Shape:
    require_scalars(algorithm, count)
    return Shape([3])


@kernel("RngReadAndSkip")
def read_and_skip(resource: Handle, algorithm: Array, count: Array) -> Array:
    """The state of a `tf.random.Generator` is the two halves of a counter, then a key."""
    require_philox(algorithm)
    variable, step = held(resource, Variable), scalar_int(count, "the count") * BLOCKS_RESERVED % 2**64
    with variable.lock:
        old = variable.read()
        require(old.dtype == np.int64 and old.ndim == 1 and len(old) >= 3, "the state must be three or more int64s")
        words = old.astype(np.uint64)
        carry, words[0] = divmod(int(words[0]) + step, 2**64)
        words[1] = (int(words[1]) + carry) % 2**64
        variable.assign(words.astype(np.int64))
    return old[:3]
