"""No shape edit that is accepted differs from the same Keras layer traced at the new shape."""

import importlib
import warnings
import zlib

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.keras_layers import GROUPS
from support.op_cases import floats, ints
from support.retracing import outcome_of_edit, traced

NAMES = "core normalisations 1d 2d 3d images channels_first attention recurrent masked_recurrent frames categories"


def on_our_runtime(graph, fetch, feeds):
    return gd.Session(graph).run(fetch, feeds)


def edits(shape, chance):
    """Pairs of an old shape and a new one: another batch size, and another size on an inner axis."""
    inner = range(2, len(shape)) if shape[1:] == (3, 4, 4) else range(1, max(2, len(shape) - 1))
    old, axis = [int(chance.choice([1, 2])), *shape[1:]], chance.choice(inner)
    yield "batch", old, [chance.choice([3, None]), *old[1:]]
    old = old if chance.random() < 0.5 else [None, *old[1:]]
    yield "size", old, [*old[:axis], chance.choice([old[axis] + 1, old[axis] * 2, None]), *old[axis + 1 :]]


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("writer", ["keras", "tf_keras"])
def test_an_accepted_edit_is_what_tracing_again_gives(writer, name, record_property):
    feed, chance = GROUPS[name].feed, np.random.default_rng(zlib.crc32(f"{writer} {name}".encode()))
    module = importlib.import_module(writer)
    module.utils.set_random_seed(0)
    with warnings.catch_warnings(action="ignore"):
        for key, layer in GROUPS[name].layers(module.layers, writer == "keras").items():
            layer(tf.constant(feed))  # builds it
            for kind, old, new in edits(feed.shape, chance):
                sizes = [size or (was or 1) + 4 for size, was in zip(new, old)]
                x = floats(*sizes) if feed.dtype.kind == "f" else ints(*sizes, dtype=feed.dtype, low=0)
                try:
                    layer(tf.constant(x))
                except (ValueError, tf.errors.OpError):
                    continue  # its weights or its settings fix that size, so there is nothing to compare with
                outcome = outcome_of_edit(layer, traced(layer, old, feed.dtype), new, x, on_our_runtime)
                record_property(kind, f"{key} {old} {new}: {outcome}")
                assert kind == "size" or outcome in ("patched", "looped"), key
