"""A frozen computation as an ONNX model: making it, writing it, and loading it into ONNX Runtime."""

from __future__ import annotations

import os
import shlex
import tempfile
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphdef import dtypes, files, tensors
from graphdef.errors import (
    GraphWarning,
    InvalidArgumentError,
    LimitError,
    UnsupportedError,
    listed,
    located,
    printable,
    quoted,
)
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.placeholders import declared_shape
from graphdef.model.signatures import Signature
from graphdef.onnx.extra import needs
from graphdef.onnx.lowering import Lowering, without_unused
from graphdef.onnx.messages import ir_version, make_node, pb, tensor_header, value_info
from graphdef.proto import binary
from graphdef.rules.calling import check_fits
from graphdef.rules.lowering import Value, channels_first, channels_last
from graphdef.shapes import Shape
from graphdef.tensors import Array
from graphdef.version import __version__

DEFAULT_OPSET = 18
MAX_INLINE_BYTES = 2**31 - 2**26  # leaves room for the nodes
_MIN_EXTERNAL_BYTES = 1024
_ALIGNMENT = 4096
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # fields of ModelProto, GraphProto and TensorProto


@dataclass
class Exported:
    skeleton: Any
    """The ModelProto, without its initializers."""
    initializers: dict[str, Array]
    output_names: dict[str, str]
    """By key."""
    nchw_inputs: Collection[str]

    @property
    def is_large(self) -> bool:
        return sum(array.nbytes for array in self.initializers.values()) > MAX_INLINE_BYTES

    def chunks(self, data_file: Path | None = None) -> Iterator[bytes | memoryview]:
        """The encoded model in pieces, one weight at a time. With a `data_file`, the weights are written there."""
        envelope, fields = binary.clone(self.skeleton), list[bytes | Array]()
        with data_file.open("wb") if data_file else nullcontext() as data:
            for name, array in self.initializers.items():
                check_fits(array.shape, array.itemsize)
                tensor, raw = tensor_header(name, array), [] if array.dtype.hasobject else _field(_RAW_DATA, [array])
                if raw and data and data_file and array.nbytes >= _MIN_EXTERNAL_BYTES:
                    place = {"location": data_file.name, "offset": data.seek(-data.tell() % _ALIGNMENT, 1)}
                    for key, value in (*place.items(), ("length", data.write(_content(array)))):
                        tensor.external_data.add(key=key, value=str(value))
                    tensor.data_location, raw = pb.TensorProto.EXTERNAL, []
                fields += _field(_INITIALIZER, [tensor.SerializeToString(), *raw])
        envelope.ClearField("graph")
        for part in [envelope.SerializeToString(), *_field(_GRAPH, [self.skeleton.graph.SerializeToString(), *fields])]:
            yield part if isinstance(part, bytes) else _content(part)

    def proto(self) -> Any:
        if self.is_large:
            raise LimitError(
                "The weights are over 2 GiB, which no ModelProto can hold; save the model to an .onnx file"
            )
        return needs("onnx").ModelProto.FromString(b"".join(self.chunks()))

    def write(self, path: Path) -> None:
        """Past 2 GiB the weights go to `NAME.data`, beside it."""
        files.write_chunks(path, self.chunks(path.with_name(f"{path.name}.data") if self.is_large else None))

    def runtime(self, path: Path | None = None, **settings: Any) -> Runtime:
        """From the file at `path` if it has been written there."""
        if path or not self.is_large:
            return Runtime(self, str(path) if path else b"".join(self.chunks()), **settings)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.write(Path(folder, "model.onnx"))
            return Runtime(self, f"{folder}/model.onnx", **settings)


def _content(array: Array) -> memoryview:
    """NumPy copies a large transposed array against the grain of the cache; in slabs it takes a third of the time."""
    if not array.flags.c_contiguous and array.size >= 1 << 16:
        source, array, rows = array, np.empty(array.shape, array.dtype), max(64, len(array) // 64)
        for start in range(0, len(array), rows):
            array[start : start + rows] = source[start : start + rows].copy("K")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _field(number: int, parts: list[bytes | Array]) -> list[bytes | Array]:
    size = sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
    return [binary.field_header(number, size), *parts]


class Runtime:
    def __init__(
        self,
        exported: Exported,
        source: str | bytes,
        providers: Any = None,
        threads: int | None = None,
        is_for_one_run: bool = False,
    ) -> None:
        runtime = needs("onnxruntime")
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            runtime.disable_telemetry_events()  # the user's program may have imported it before we could say so
        providers = list(providers or ["CPUExecutionProvider"])
        wanted = [provider if isinstance(provider, str) else provider[0] for provider in providers]
        if lacking := [name for name in wanted if name not in runtime.get_available_providers()]:
            raise UnsupportedError(
                f"ONNX Runtime has no {listed(lacking)}; it has {listed(runtime.get_available_providers())}"
            )
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads or 0
        if is_for_one_run:  # rearranging the weights for speed would take longer than the run
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        try:
            self._session = runtime.InferenceSession(source, options, providers, enable_fallback=False)
        except Exception as error:  # its errors share no narrower base
            raise UnsupportedError(f"ONNX Runtime cannot load the result: {_one_line(error)}") from None
        if lacking := [name for name in wanted if name not in self._session.get_providers()]:
            raise UnsupportedError(f"ONNX Runtime could not start {listed(lacking)}")
        self._output_names, self._nchw_inputs = exported.output_names, exported.nchw_inputs

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """By key, with images as TensorFlow has them."""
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


def export(graph: Graph, ends: Signature, opset: int = DEFAULT_OPSET, nchw_inputs: Collection[str] = ()) -> Exported:
    """The graph must be frozen, and its control flow functional."""
    if opset < DEFAULT_OPSET:
        raise InvalidArgumentError(f"The opset must be {DEFAULT_OPSET} or newer")
    output_names = _output_names(ends)
    lowering = Lowering({*ends.inputs, *output_names.values()})
    inputs, given = [], {}
    for key, tensor in ends.inputs.items():
        if tensor in given:
            raise UnsupportedError(
                f"The input {quoted(key)} is a second key for {quoted(tensor.name)}; ONNX allows one"
            )
        given[tensor] = stored = Value(key, tensor.dtype, declared_shape(tensor.node))
        if key in nchw_inputs:
            if (stored.shape.rank or 0) < 3:
                raise InvalidArgumentError(f"The input {quoted(key)} is {stored.shape}, which is no batch of images")
            stored = Value(key, tensor.dtype, Shape([stored.shape[axis] for axis in channels_first(stored.rank)]))
            given[tensor] = lowering.transposed(stored, channels_last(stored.rank))
        inputs.append(_port(key, stored))

    results = lowering.lower(graph, given, list(ends.outputs.values()))
    if lowering.refusals:
        raise UnsupportedError(_explain(lowering, graph, ends))
    outputs = []
    for name, value in zip(output_names.values(), results):
        source = lowering.name_of(value)
        lowering.nodes.append(make_node("Identity", [source], [name]))
        outputs.append(_port(name, value))
    if unranked := [port.name for port in (*inputs, *outputs) if not port.type.tensor_type.HasField("shape")]:
        message = f"The rank of {listed(unranked)} is unknown, which onnx.checker rejects; --input-shape settles it"
        warnings.warn(message, GraphWarning, stacklevel=4)

    nodes, used = without_unused(lowering.nodes, output_names.values())
    skeleton = pb.ModelProto(
        graph=pb.GraphProto(name="graph", node=nodes, input=inputs, output=outputs),
        opset_import=[{"domain": "", "version": opset}],
        ir_version=ir_version(opset),
        producer_name="graphdef",
        producer_version=__version__,
    )
    initializers = {name: array for name, array in lowering.initializers.items() if name in used}
    return Exported(skeleton, initializers, output_names, nchw_inputs)


def _output_names(ends: Signature) -> dict[str, str]:
    names = {}
    for key in ends.outputs:
        name = key
        while name in ends.inputs or (name != key and name in ends.outputs):
            name += "_output"
        if name != key:
            warnings.warn(f"The output {quoted(key)} is named {quoted(name)}: an input has its key", GraphWarning, 5)
        names[key] = name
    return names


def _port(name: str, value: Value) -> Any:
    """Each unknown size has a name of its own: nothing says that two are equal."""
    with located(quoted(name)):
        if value.is_sequence or value.dtype is dtypes.variant:
            raise UnsupportedError("a TensorList cannot be an input or an output")
        if value.dtype.numpy.type.__module__ != "numpy":
            raise UnsupportedError(f"ONNX Runtime cannot take or give {value.dtype} arrays; cast at the model's ends")
        sizes = value.shape.dims and [
            f"{name}_size_{i}" if size is None else size for i, size in enumerate(value.shape)
        ]
        return value_info(name, value, sizes)


def _explain(lowering: Lowering, graph: Graph, ends: Signature) -> str:
    refusals = sorted(lowering.refusals.values(), key=lambda refusal: refusal.reason)
    reasons = "; ".join(f"{printable(r.reason)} (at {listed((n.name for n in r.nodes), 3)})" for r in refusals)
    cut = _cut_around(graph, ends, [node for refusal in refusals for node in refusal.outermost])
    return f"ONNX cannot express {reasons}" + (
        f". To cut them off: graphdef extract FROZEN.pb CUT.pb {cut}" if cut else ""
    )


def _cut_around(graph: Graph, ends: Signature, refused: list[Node]) -> str:
    """The flags that keep the larger part of the graph: the one after the refused nodes, or the one before them."""
    needed = set(graph.ancestors(ends.outputs.values()))
    fed = set(graph.descendants([*ends.inputs.values(), *refused]))
    before, after = set(graph.ancestors(refused)) & fed, set(graph.descendants(refused)) & needed

    def crossing(sources: set[Node], readers: set[Node]) -> list[str]:
        crossed = (t for node in sorted(readers, key=lambda node: node.id) for t in node.inputs if t.node in sources)
        return list(dict.fromkeys(tensor.name for tensor in crossed))

    outputs = [tensor.name for tensor in ends.outputs.values() if tensor.node not in before]
    if outputs and len((needed & fed) - before) >= len((needed & fed) - after):
        inputs = crossing(before, needed - before)
        return f"--inputs {shlex.quote(','.join(inputs))} --outputs {shlex.quote(','.join(outputs))}"
    outputs = [t.name for t in ends.outputs.values() if t.node not in after] + crossing(fed - after, after)
    return f"--outputs {shlex.quote(','.join(outputs))}" if outputs else ""
