"""TensorFlow's message classes, in a private descriptor pool so that they never clash with its own."""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message as Message

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("schemas.binpb").read_bytes()).file:
    POOL.Add(_file)


def message_class(full_name: str) -> type[Message]:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


AssetFileDef = message_class("tensorflow.AssetFileDef")
AttrValue = message_class("tensorflow.AttrValue")
BundleEntryProto = message_class("tensorflow.BundleEntryProto")
BundleHeaderProto = message_class("tensorflow.BundleHeaderProto")
CheckpointState = message_class("tensorflow.CheckpointState")
CollectionDef = message_class("tensorflow.CollectionDef")
CondContextDef = message_class("tensorflow.CondContextDef")
Example = message_class("tensorflow.Example")
FingerprintDef = message_class("tensorflow.FingerprintDef")
FunctionDef = message_class("tensorflow.FunctionDef")
FunctionDefLibrary = message_class("tensorflow.FunctionDefLibrary")
GradientDef = message_class("tensorflow.GradientDef")
GraphDebugInfo = message_class("tensorflow.GraphDebugInfo")
GraphDef = message_class("tensorflow.GraphDef")
MetaGraphDef = message_class("tensorflow.MetaGraphDef")
NameAttrList = message_class("tensorflow.NameAttrList")
NodeDef = message_class("tensorflow.NodeDef")
OpDef = message_class("tensorflow.OpDef")
OpList = message_class("tensorflow.OpList")
QueueRunnerDef = message_class("tensorflow.QueueRunnerDef")
SavedModel = message_class("tensorflow.SavedModel")
SavedObjectGraph = message_class("tensorflow.SavedObjectGraph")
SavedTensorSlices = message_class("tensorflow.SavedTensorSlices")
SaverDef = message_class("tensorflow.SaverDef")
SequenceExample = message_class("tensorflow.SequenceExample")
SignatureDef = message_class("tensorflow.SignatureDef")
StructuredValue = message_class("tensorflow.StructuredValue")
TensorInfo = message_class("tensorflow.TensorInfo")
TensorProto = message_class("tensorflow.TensorProto")
TensorShapeProto = message_class("tensorflow.TensorShapeProto")
TensorSliceProto = message_class("tensorflow.TensorSliceProto")
TrackableObjectGraph = message_class("tensorflow.TrackableObjectGraph")
VariableDef = message_class("tensorflow.VariableDef")
VersionDef = message_class("tensorflow.VersionDef")
WhileContextDef = message_class("tensorflow.WhileContextDef")
KerasMetadata = message_class("third_party.tensorflow.python.keras.protobuf.SavedMetadata")
