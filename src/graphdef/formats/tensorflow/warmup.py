"""TensorFlow Serving's warm-up requests. A server replays them on loading, and gives up on the model if one fails."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from functools import cache

from graphdef.errors import FormatError, InvalidArgumentError, listed, quoted
from graphdef.model.checkpoint.checksum import Checksum
from graphdef.model.history import Rename
from graphdef.model.interface import Interface, stated_shape
from graphdef.model.signatures import DEFAULT_SIGNATURE
from graphdef.proto import Message, binary

PLACE = "assets.extra/tf_serving_warmup_requests"

# Of Serving's messages, the fields that name a signature or a key. All others pass through as unknown fields.
_SCHEMA = {
    "PredictionLog": "classify:2:Log regress:3:Log multi:4:MultiLog predict:6:PredictLog streamed:7:PredictLog",
    "Log": "request:1:Request",
    "Request": "model_spec:1:ModelSpec",
    "MultiLog": "request:1:MultiRequest",
    "MultiRequest": "tasks:1:*Request",
    "PredictLog": "request:1:*PredictRequest",
    "PredictRequest": "model_spec:1:ModelSpec inputs:2:*Input output_filter:3:*string",
    "ModelSpec": "signature_name:3:string",
    "Input": "key:1:string value:2:.tensorflow.TensorProto",
}


def adapted(data: bytes, renames: Iterable[Rename], wanted: Interface) -> tuple[bytes, str | None]:
    """The requests that fit `wanted` once they have followed the renames, and why any others do not."""
    kept, fault, renames = [], None, list(renames)
    try:
        logs = [binary.decode(_log_class(), record) for record in _records(data)]
    except FormatError:
        return b"", "the signatures have changed, and the requests cannot be read"
    for log in logs:
        try:
            if not (requests := list(_requests(log))):
                raise InvalidArgumentError("one is of a kind that goes by no signature")
            for request in requests:
                for rename in renames:
                    _follow(request, rename)
                _check(request, wanted)
            kept.append(_framed(binary.encode(log)))
        except InvalidArgumentError as error:
            fault = fault or str(error)
    return b"".join(kept), fault


def _requests(log: Message) -> Iterator[Message]:
    yield from (getattr(log, kind).request for kind in ("classify", "regress") if log.HasField(kind))
    yield from log.multi.request.tasks
    for predictions in (log.predict, log.streamed):
        yield from predictions.request


def _signature_of(request: Message) -> str:
    return str(request.model_spec.signature_name or DEFAULT_SIGNATURE)


def _follow(request: Message, rename: Rename) -> None:
    if _signature_of(request) != rename.signature:
        return
    if rename.side is None:
        request.model_spec.signature_name = rename.new
    elif rename.side == "inputs":
        for entry in getattr(request, "inputs", ()):
            entry.key = rename.new if entry.key == rename.old else entry.key
    elif hasattr(request, "output_filter"):
        request.output_filter[:] = [rename.new if key == rename.old else key for key in request.output_filter]


def _check(request: Message, wanted: Interface) -> None:
    if (name := _signature_of(request)) not in wanted:
        raise InvalidArgumentError(f"one is for the signature {quoted(name)}, which the result lacks")
    contract = wanted[name]
    # A request to classify or regress holds Examples, for the one input of a fixed name.
    given = {entry.key: entry.value for entry in request.inputs} if hasattr(request, "inputs") else {"inputs": None}
    misfits = (given.keys() ^ contract.inputs.keys()) - contract.optional
    misfits |= set(getattr(request, "output_filter", ())) - contract.outputs
    for key, (dtype, shape) in contract.inputs.items():
        value = given.get(key)
        if value is not None and (value.dtype != dtype or not shape.is_compatible_with(stated_shape(value))):
            misfits.add(key)
    if misfits:
        raise InvalidArgumentError(f"one no longer fits {listed(sorted(misfits))} of the signature {quoted(name)}")


def _records(data: bytes) -> Iterator[bytes]:
    """A TFRecord is a length, its checksum, the content and its checksum."""
    position = 0
    while position < len(data):
        size = int.from_bytes(data[position : position + 8], "little")
        framed = _framed(record := data[position + 12 : position + 12 + size])
        if not data.startswith(framed, position):
            raise FormatError("A record is damaged")
        position += len(framed)
        yield record


def _framed(record: bytes) -> bytes:
    parts = (struct.pack("<Q", len(record)), record)
    return b"".join(part + struct.pack("<I", Checksum([part]).masked) for part in parts)


@cache
def _log_class() -> type[Message]:
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    from graphdef.proto.messages import POOL, message_class

    tensor = POOL.FindMessageTypeByName("tensorflow.TensorProto").file.name
    file = FileDescriptorProto(name="warmup.proto", package="warmup", syntax="proto3", dependency=[tensor])
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, number, kind in (text.split(":") for text in fields.split()):
            added = message.field.add(name=field, number=int(number))
            added.label = Field.LABEL_REPEATED if kind.startswith("*") else Field.LABEL_OPTIONAL
            if kind.lstrip("*") == "string":
                added.type = Field.TYPE_STRING
            else:
                added.type, added.type_name = Field.TYPE_MESSAGE, kind.lstrip("*")
    POOL.Add(file)  # type: ignore[no-untyped-call, unused-ignore]
    return message_class("warmup.PredictionLog")
