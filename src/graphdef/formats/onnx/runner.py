"""An ONNX model in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

import numpy as np

from graphdef import tensors
from graphdef.errors import (
    InvalidArgumentError,
    UnsupportedError,
    listed,
    printable,
)
from graphdef.formats.onnx.extra import needs
from graphdef.ir.data_format import channels_first
from graphdef.runtime.steps import EffectLog
from graphdef.session.runner import Resources
from graphdef.tensors import Array


class OnnxRunner:
    """Without `resources` it is for one run, and is not tuned."""

    def __init__(
        self,
        source: str | bytes,
        output_names: Mapping[str, str],
        nchw_inputs: Collection[str],
        resources: Resources | None,
    ) -> None:
        runtime = needs("onnxruntime")
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            runtime.disable_telemetry_events()  # the user's program may have imported it before we could say so
        providers = list((resources and resources.providers) or ["CPUExecutionProvider"])
        wanted = [provider if isinstance(provider, str) else provider[0] for provider in providers]
        if lacking := [name for name in wanted if name not in runtime.get_available_providers()]:
            raise UnsupportedError(
                f"ONNX Runtime has no {listed(lacking)}; it has {listed(runtime.get_available_providers())}"
            )
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, (resources and resources.threads) or 0
        if resources is None:  # rearranging the weights for speed would take longer than the run
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        try:
            self._session = runtime.InferenceSession(source, options, providers, enable_fallback=False)
        except Exception as error:  # its errors share no narrower base
            raise UnsupportedError(f"ONNX Runtime cannot load the result: {_one_line(error)}") from None
        if lacking := [name for name in wanted if name not in self._session.get_providers()]:
            raise UnsupportedError(f"ONNX Runtime could not start {listed(lacking)}")
        self._output_names, self._nchw_inputs = output_names, nchw_inputs

    def run(self, feeds: Mapping[str, Array], effects: EffectLog | None = None) -> dict[str, Array]:
        try:
            given = {key: self._outgoing(key, np.asarray(array)) for key, array in feeds.items()}
            results = self._session.run(list(self._output_names.values()), given)
        except Exception as error:
            raise InvalidArgumentError(f"ONNX Runtime failed: {_one_line(error)}") from None
        return {key: tensors.as_array(result) for key, result in zip(self._output_names, results)}

    def _outgoing(self, key: str, array: Array) -> Array:
        if array.dtype.hasobject:  # it takes text, which must be UTF-8
            return np.array([item.decode() for item in array.flat], dtype=object).reshape(array.shape)
        return array.transpose(channels_first(array.ndim)) if key in self._nchw_inputs else array


def _one_line(error: Exception) -> str:
    return printable(" ".join(str(error).split()))[:600]
