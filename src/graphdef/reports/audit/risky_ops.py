"""The ops that reach outside their graph when TensorFlow runs them, and which of their operands say where."""

from __future__ import annotations

from dataclasses import dataclass

PYTHON = "runs Python"
READS = "reads files"
WRITES = "writes files"
NETWORK = "uses the network"
PROCESS = "changes the process"
OPAQUE = "holds an opaque program"


@dataclass(frozen=True)
class Risk:
    effect: str
    places: tuple[str, ...] = ()
    """The inputs and attributes that hold a path or an address."""
    idle: str | None = None
    """A pattern for the places with which the op stays inside the process."""


def _rows(effect: str, ops_by_places: dict[str, str], idle: str | None = None) -> dict[str, Risk]:
    return {op: Risk(effect, tuple(key.split()), idle) for key, ops in ops_by_places.items() for op in ops.split()}


_READING = {
    "": "FixedLengthRecordReader FixedLengthRecordReaderV2 LMDBReader TFRecordReader TFRecordReaderV2 "
    "TextLineReader TextLineReaderV2 WholeFileReader WholeFileReaderV2 SnapshotNestedDatasetReader",
    "chunk_file": "SnapshotChunkDataset",
    "ckpt_path": "LoadAndRemapMatrix",
    "file_pattern": "RecordInput Restore RestoreSlice",
    "filename": "ReadFile InitializeTableFromTextFile InitializeTableFromTextFileV2 Skipgram",
    "filenames": "CSVDataset CSVDatasetV2 ExperimentalCSVDataset FixedLengthRecordDataset FixedLengthRecordDatasetV2 "
    "LMDBDataset ExperimentalLMDBDataset TFRecordDataset TFRecordDatasetV2 TextLineDataset",
    "memory_region_name": "ImmutableConst",
    "new_vocab_file old_vocab_file": "GenerateVocabRemapping",
    "path": "LoadDataset",
    "pattern": "MatchingFiles",
    "patterns": "MatchingFilesDataset ExperimentalMatchingFilesDataset",
    "prefix": "RestoreV2 DTensorRestoreV2",
    "queue_handle": "ReaderRead ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2",
    "shard_dir": "SnapshotDatasetReader",
    "snapshot_path": "ListSnapshotChunksDataset",
}
_WRITING = {
    "": "ImportEvent WriteAudioSummary WriteGraphSummary WriteHistogramSummary WriteImageSummary "
    "WriteRawProtoSummary WriteScalarSummary WriteSummary StatsAggregatorSetSummaryWriter "
    "StoreMinibatchStatisticsInFdo",
    "checkpoint_prefixes destination_prefix": "MergeV2Checkpoints",
    "data_source_name": "SqlDataset ExperimentalSqlDataset",  # a query may change or attach any database
    "db_uri": "CreateSummaryDbWriter",
    "filename": "WriteFile Save SaveSlices DatasetToTFRecord ExperimentalDatasetToTFRecord",
    "log_dir_path file_name": "DumpTensor",
    "logdir": "CreateSummaryFileWriter",
    "output_file_path": "CalibrationStatisticsSaver",
    "path": "SaveDataset SaveDatasetV2 SnapshotDataset SnapshotDatasetV2",
    "prefix": "SaveV2",
}
_CONNECTING = {
    "": "RpcCall RpcCheckStatus RpcGetValue RpcServerRegister RpcServerStart",
    "address": "DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4 "
    "RegisterDataset RegisterDatasetV2",
    "address directory": "DistributedSave",
    "recv_device": "Send _Send _HostSend",
    "send_device": "Recv _Recv _HostRecv",
    "server_address": "RpcClient RpcServer",
    "target": "RemoteCall",
}
_HIDING = {
    "": "XlaCallModule XlaCustomCall XlaCustomCallV2 MlirPassthroughOp DatasetFromGraph _TPUCompileMlir "
    "_XlaHostComputeMlir",
}
_DEBUGGING = "DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount DebugNumericSummary"

RISKS = {
    **_rows(PYTHON, {"": "PyFunc PyFuncStateless EagerPyFunc"}),
    **_rows(READS, _READING),
    **_rows(READS, {"vocab_file": "FixedUnigramCandidateSampler"}, idle=""),
    **_rows(READS, {"descriptor_source": "DecodeProtoV2 EncodeProto"}, idle="(?s)|local://|bytes://.*"),
    **_rows(WRITES, _WRITING),
    **_rows(WRITES, {"filename": "CacheDataset CacheDatasetV2"}, idle=""),
    **_rows(WRITES, {"output_stream": "PrintV2"}, idle=r"stdout|stderr|log\(\w+\)"),
    **_rows(WRITES, {"debug_urls": _DEBUGGING}, idle=""),  # a grpc:// address makes it the network, as any URL does
    **_rows(NETWORK, _CONNECTING),
    **_rows(PROCESS, {"": "Abort FileSystemSetConfiguration WorkerHeartbeat"}),
    **_rows(OPAQUE, _HIDING),
}
UNKNOWN_OP = Risk(OPAQUE)

SAVING = frozenset({"Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints"})
TABLE_LOADING = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
RESTORING = frozenset({"Restore", "RestoreSlice", "RestoreV2", "DTensorRestoreV2"})
READING_MORE_THAN_NAMED = frozenset(
    {"LMDBDataset", "ExperimentalLMDBDataset", "LoadDataset", "SnapshotDatasetReader", "ListSnapshotChunksDataset"}
    | {"MatchingFiles", "MatchingFilesDataset", "ExperimentalMatchingFilesDataset", "RecordInput"}
)
"""They open a database, or take the name for a pattern. Even of an asset, that is not ordinary reading."""
