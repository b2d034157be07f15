"""Ops that touch files, feed data or call Python. They have shapes, and must never have a kernel."""

from __future__ import annotations

import re

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ops.text.string_tensors import decoded
from graphdef.rules import Fact, ShapeContext, shape
from graphdef.rules.dims import require, same
from graphdef.schema.registry import OpRegistry
from graphdef.shapes import SCALAR, UNKNOWN, Shape


def _named(pattern: str) -> list[str]:
    return list(filter(re.compile(pattern).fullmatch, OpRegistry()))


def _scalars(*facts: Fact) -> None:
    for fact in facts:
        fact.with_rank(0)


@shape(*_named(r"Write\w*Summary|(Close|Flush)SummaryWriter|CreateSummary\w+Writer|Delete\w*Iterator"))
@shape(*_named(r"ReaderRe(set|storeState)(V2)?|\w*DatasetToTFRecord"), "MakeIterator", "DeserializeIterator")
@shape("SaveDataset", "PrintV2", "Abort")
def no_result_shape(*inputs: object) -> None:
    pass


@shape(*_named(r"(?!(Reduce|Save|Register|InitializeTableFrom)Dataset)\w+Dataset(V\d)?"))
@shape(*_named(r"(Scalar|Histogram|Image|Audio|Tensor|Merge)Summary(V2)?|\w+ReaderV2"), "SummaryWriter")
@shape(*_named(r"(OneShot|MultiDevice)?Iterator(V2|(From|To)StringHandle(V2)?)?|AnonymousIterator|Anonymous\w+V3"))
@shape(*_named(r"Reader(Num\w+|SerializeState(V2)?)|Dataset(Cardinality|Fingerprint|FromGraph|ToGraph(V2)?)"))
@shape(
    "IteratorGetDevice", "IteratorGetNextAsOptional", "MultiDeviceIteratorInit", "ShardedFilename", "ShardedFilespec"
)
def scalar_shape(*inputs: object) -> Shape:
    return SCALAR


@shape("ReaderRead", "ReaderReadV2", "AnonymousIteratorV2", "AnonymousMultiDeviceIterator")
def two_scalars_shape(*inputs: Fact) -> tuple[Shape, Shape]:
    return SCALAR, SCALAR


@shape(*_named(r"(FixedLengthRecord|Identity|LMDB|TFRecord|TextLine|WholeFile)Reader"))
def ref_reader_shape() -> Shape:
    return Shape([2])


@shape("ReaderReadUpTo", "ReaderReadUpToV2")
def read_up_to_shape(reader: Fact, queue: Fact, count: Fact) -> tuple[Shape, Shape]:
    _scalars(count)
    return Shape([None]), Shape([None])


@shape("IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard")
@shape("DatasetToSingleElement", "ReduceDataset")
def element_shape(handle: Fact, *rest: object, output_shapes: list[Shape]) -> list[Shape]:
    _scalars(handle)
    return output_shapes


@shape("ReadFile")
def read_file_shape(path: Fact) -> Shape:
    return path.with_rank(0)


@shape("WriteFile")
def write_file_shape(path: Fact, content: Fact) -> None:
    _scalars(path, content)


@shape("MatchingFiles")
def matching_files_shape(patterns: Fact) -> Shape:
    patterns.with_rank_at_most(1)
    return Shape([None])


@shape("SerializeIterator")
def serialize_iterator_shape(handle: Fact) -> Shape:
    return Shape([None])


@shape("ImmutableConst")
def immutable_const_shape(*, shape: Shape) -> Shape:
    return shape


@shape("Save")
def save_shape(path: Fact, names: Fact, tensors: list[Fact]) -> None:
    _scalars(path)
    same(names.with_rank(1)[0], len(tensors))


@shape("SaveV2", "SaveSlices")
def save_slices_shape(path: Fact, names: Fact, slices: Fact, tensors: list[Fact]) -> None:
    _scalars(path)
    same(names.with_rank(1)[0], slices.with_rank(1)[0], len(tensors))


@shape("MergeV2Checkpoints")
def merge_checkpoints_shape(sources: Fact, destination: Fact) -> None:
    sources.with_rank(1)
    _scalars(destination)


def _slice_shape(spec: bytes) -> Shape:
    """`4 6 0,2:-` is the first two rows of a 4 by 6 tensor. An empty spec is a whole tensor, of any shape."""
    if not spec:
        return UNKNOWN
    *sizes, extents = spec.split() or [b""]
    try:
        pairs = zip(sizes, extents.split(b":"), strict=True)
        return Shape([int(size if extent == b"-" else extent.partition(b",")[2]) for size, extent in pairs])
    except ValueError:
        raise InvalidArgumentError(f"{quoted(decoded(spec))} is not a shape and a slice") from None


@shape("Restore", "RestoreSlice")
def restore_shape(*inputs: Fact) -> Shape:
    _scalars(*inputs)
    spec = inputs[2].value if len(inputs) > 2 else None
    return UNKNOWN if spec is None else _slice_shape(spec.item())


@shape("RestoreV2")
def restore_v2_shape(prefix: Fact, names: Fact, slices: Fact, *, ctx: ShapeContext) -> list[Shape]:
    _scalars(prefix)
    names.with_rank(1).merge(slices.with_rank(1))
    if slices.value is None:
        return [UNKNOWN] * ctx.node.num_outputs
    require(slices.value.size == ctx.node.num_outputs, "there must be one slice for each restored tensor")
    return list(map(_slice_shape, slices.value))


@shape("PyFunc", "PyFuncStateless", "EagerPyFunc")
def python_shape(inputs: list[Fact], *, ctx: ShapeContext) -> list[Shape]:
    return [UNKNOWN] * ctx.node.num_outputs


@shape("EncodeProto")
def encode_proto_shape(sizes: Fact, values: list[Fact]) -> Shape:
    return sizes.with_rank_at_least(1)[:-1]


@shape("DecodeProtoV2")
def decode_proto_shape(messages: Fact, *, field_names: list[str], ctx: ShapeContext) -> tuple[Shape, list[Shape]]:
    return messages.shape + Shape([len(field_names)]), [messages.shape + Shape([None])] * (ctx.node.num_outputs - 1)


@shape(*_named(r"\w+CandidateSampler"))
def candidate_sampler_shape(true_classes: Fact, *, num_true: int, num_sampled: int) -> tuple[Shape, Shape, Shape]:
    return Shape([num_sampled]), Shape([true_classes.with_rank(2)[0], num_true]), Shape([num_sampled])


@shape("ComputeAccidentalHits")
def accidental_hits_shape(true_classes: Fact, sampled: Fact, *, num_true: int) -> tuple[Shape, Shape, Shape]:
    same(true_classes.with_rank(2)[1], num_true)
    sampled.with_rank(1)
    return Shape([None]), Shape([None]), Shape([None])
