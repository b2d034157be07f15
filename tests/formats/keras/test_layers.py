"""Each layer, read from a file, against the Keras that wrote it."""

import warnings
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import graphdef as gd

from support.keras_files import CASES, keras_of, randomise
from support.loaders import run_in_session

WITH_TABLES = ("integer_lookups", "string_lookups", "text", "learnt")
NOT_IN_ONNX = (*WITH_TABLES, "hashing")


class Case(NamedTuple):
    name: str
    is_new: bool
    folder: object
    model: object
    labels: dict
    results: dict

    @property
    def feeds(self):
        return {"x": CASES[self.name].feed}

    def check(self, got):
        wrong = []
        for key, expected in self.results.items():
            is_alike = (got[key].shape, got[key].dtype) == (expected.shape, expected.dtype)
            if not is_alike or not np.allclose(got[key], expected, rtol=1e-4, atol=2e-5, equal_nan=True):
                wrong.append(self.labels[key])
        assert wrong == []


@pytest.fixture(
    scope="module", params=[(name, new) for name in CASES for new in (True, False)], ids=lambda p: f"{p[0]}-{2 + p[1]}"
)
def case(request, tmp_path_factory):
    (name, is_new), folder = request.param, tmp_path_factory.mktemp("keras")
    group, keras = CASES[name], keras_of(is_new)
    shape = [None if axis in group.unknown_axes else size for axis, size in enumerate(group.feed.shape)]
    with warnings.catch_warnings(action="ignore"):
        x = keras.Input(shape[1:], dtype="string" if group.feed.dtype == object else group.feed.dtype.name, name="x")
        outputs = {label: layer(x) for label, layer in group.layers(keras.layers, is_new).items()}
        model = randomise(keras.Model(x, list(outputs.values())))
        labels = {y._keras_history[0].name: label for label, y in outputs.items()}
        results = tf.nest.flatten(model(tf.constant(group.feed), training=False))
        model.save(folder / "model.keras")
    return Case(name, is_new, folder, model, labels, dict(zip(labels, map(np.asarray, results), strict=True)))


def test_keras_file(case):
    model = gd.load(case.folder / "model.keras")
    case.check(gd.Session(model).run_signature(case.feeds))
    assert gd.check(model) == [] and gd.audit(model) == []


def test_h5_file(case):
    if case.name in WITH_TABLES and not case.is_new:
        pytest.skip("Keras 2 cannot put a vocabulary in an .h5 file")
    with warnings.catch_warnings(action="ignore"):
        case.model.save(case.folder / "model.h5")
    if case.name == "learnt":  # Keras 3 leaves out a vocabulary that was learnt
        with pytest.raises(gd.UnsupportedError, match="does not hold its vocabulary"):
            gd.Session(gd.load(case.folder / "model.h5")).run_signature(case.feeds)
        return
    case.check(gd.Session(gd.load(case.folder / "model.h5")).run_signature(case.feeds))


def test_tensorflow_runs_the_graph(case):
    gd.load(case.folder / "model.keras").save(case.folder / "saved")
    case.check(run_in_session(case.folder / "saved", case.feeds))


def test_onnx(case):
    model, path = gd.load(case.folder / "model.keras"), case.folder / "model.onnx"
    if case.name in NOT_IN_ONNX:
        with pytest.raises(gd.UnsupportedError, match="ONNX cannot express"):
            model.save(path)
        return
    model.save(path, feeds=case.feeds)
    runtime = onnxruntime.InferenceSession(path)
    case.check(dict(zip((output.name for output in runtime.get_outputs()), runtime.run(None, case.feeds))))
