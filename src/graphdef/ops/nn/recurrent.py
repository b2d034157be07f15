"""Fused LSTM and GRU cells."""

from __future__ import annotations

import numpy as np

from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import divided, require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _require_shapes(**expected: tuple[Array, tuple[int, ...]]) -> None:
    for name, (array, sizes) in expected.items():
        require(array.shape == sizes, f"{name} must have the shape {Shape(sizes)}, not {Shape(array.shape)}")


def _lstm_state_shape(x: Shape, cell: Fact, hidden: Fact, weights: Fact, bias: Fact) -> Shape:
    state = cell.with_rank(2).merge(hidden.shape)
    gates = same(weights.with_rank(2)[1], bias.with_rank(1)[0])
    return Shape([same(x[-2], state[0]), same(state[1], divided(gates, 4))])


@shape("LSTMBlockCell")
def lstm_cell_shape(x: Fact, cell: Fact, hidden: Fact, weights: Fact, *vectors: Fact) -> tuple[Shape, ...]:
    return (_lstm_state_shape(x.with_rank(2), cell, hidden, weights, vectors[-1]),) * 7


@shape("BlockLSTM", "BlockLSTMV2")
def lstm_shape(length: Fact, x: Fact, cell: Fact, hidden: Fact, weights: Fact, *vectors: Fact) -> tuple[Shape, ...]:
    return (x.with_rank(3)[:1] + _lstm_state_shape(x.with_rank(3), cell, hidden, weights, vectors[-1]),) * 7


def _lstm(
    length: Array, inputs: tuple[Array, ...], order: str, forget_bias: float, cell_clip: float, use_peephole: bool
) -> tuple[Array, ...]:
    """`order` is that of the gates in the weights. Steps from `length` on are zero."""
    x, cell, hidden, weights, peep_i, peep_f, peep_o, bias = inputs
    require(x.ndim == 3 and cell.ndim == 2, "x or cs_prev has the wrong rank")
    (steps, batch, features), units = x.shape, cell.shape[1]
    _require_shapes(
        cs_prev=(cell, (batch, units)),
        h_prev=(hidden, (batch, units)),
        w=(weights, (features + units, 4 * units)),
        b=(bias, (4 * units,)),
    )
    if use_peephole:
        _require_shapes(wci=(peep_i, (units,)), wcf=(peep_f, (units,)), wco=(peep_o, (units,)))
    require(length.ndim == 0 and 0 <= length <= steps, f"seq_len_max must be a scalar from 0 to {steps}")
    results = np.zeros((7, steps, batch, units), x.dtype)
    for step, from_input in enumerate(np.tensordot(x[: int(length)], weights[:features], 1) + bias):
        gates = (from_input + hidden @ weights[features:]).reshape(batch, 4, units)
        i, c, f, o = (gates[:, order.index(gate)] for gate in "icfo")
        if use_peephole:
            i, f = i + cell * peep_i, f + cell * peep_f
        i, c, f = _sigmoid(i), np.tanh(c), _sigmoid(f + forget_bias)
        cell = c * i + cell * f
        if cell_clip > 0:
            cell = np.clip(cell, -cell_clip, cell_clip)
        o, squashed = _sigmoid(o + cell * peep_o if use_peephole else o), np.tanh(cell)
        hidden = squashed * o
        results[:, step] = i, cell, f, o, c, squashed, hidden
    return tuple(results)


@kernel("LSTMBlockCell", widens=True)
def lstm_cell(x: Array, *rest: Array, forget_bias: float, cell_clip: float, use_peephole: bool) -> tuple[Array, ...]:
    results = _lstm(np.array(1), (x[None], *rest), "icfo", forget_bias, cell_clip, use_peephole)
    return tuple(result[0] for result in results)


@kernel("BlockLSTM", widens=True)
def lstm(length: Array, *inputs: Array, forget_bias: float, cell_clip: float, use_peephole: bool) -> tuple[Array, ...]:
    return _lstm(length, inputs, "icfo", forget_bias, cell_clip, use_peephole)


@kernel("BlockLSTMV2", widens=True)
def lstm_v2(length: Array, *inputs: Array, cell_clip: float, use_peephole: bool) -> tuple[Array, ...]:
    return _lstm(length, inputs, "ifco", 0.0, cell_clip, use_peephole)


@shape("GRUBlockCell")
def gru_cell_shape(x: Fact, hidden: Fact, *weights: Fact) -> tuple[Shape, ...]:
    return (hidden.with_rank(2).merge([x.with_rank(2)[0], None]),) * 4


@kernel("GRUBlockCell")
def gru_cell(x: Array, hidden: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array) -> tuple[Array, ...]:
    require(x.ndim == hidden.ndim == 2, "x and h_prev must be matrices")
    (batch, features), units = x.shape, hidden.shape[1]
    _require_shapes(
        h_prev=(hidden, (batch, units)),
        w_ru=(w_ru, (features + units, 2 * units)),
        w_c=(w_c, (features + units, units)),
        b_ru=(b_ru, (2 * units,)),
        b_c=(b_c, (units,)),
    )
    gates = _sigmoid(np.hstack([x, hidden]) @ w_ru + b_ru)
    reset, update = gates[:, :units], gates[:, units:]
    candidate = np.tanh(np.hstack([x, hidden * reset]) @ w_c + b_c)
    return reset, update, candidate, update * (hidden - candidate) + candidate
