"""Copy the message schemas, op signatures and version numbers of the installed TensorFlow into the package.

Run it as `make upgrade TENSORFLOW=2.22.0`. The output is deterministic and holds no prose.
"""

import importlib
from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

PACKAGE = Path(__file__).parents[1] / "src" / "graphdef"

# Their imports come along.
SCHEMA_MODULES = [
    "tensorflow.core.example.example_pb2",
    "tensorflow.core.framework.variable_pb2",
    "tensorflow.core.protobuf.control_flow_pb2",
    "tensorflow.core.protobuf.fingerprint_pb2",
    "tensorflow.core.protobuf.queue_runner_pb2",
    "tensorflow.core.protobuf.saved_model_pb2",
    "tensorflow.core.protobuf.tensor_bundle_pb2",
    "tensorflow.core.protobuf.trackable_object_graph_pb2",
    "tensorflow.core.util.saved_tensor_slice_pb2",
    "tensorflow.python.keras.protobuf.saved_metadata_pb2",
    "tensorflow.python.training.checkpoint_state_pb2",
]


def schemas():
    """Every schema file, each after those that it imports."""
    files = {}

    def visit(descriptor):
        if descriptor.name not in files:
            for dependency in descriptor.dependencies:
                visit(dependency)
            file = descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)
            file.ClearField("options")
            file.ClearField("source_code_info")
            files[descriptor.name] = file

    for module in SCHEMA_MODULES:
        visit(importlib.import_module(module).DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values())


def op_signatures():
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    for op in ops.op:
        op.ClearField("summary")
        if op.HasField("deprecation"):
            op.deprecation.ClearField("explanation")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
    return op_def_pb2.OpList(op=sorted(ops.op, key=lambda op: op.name))


def version_module():
    return (
        '"""The TensorFlow release that the schemas and op signatures come from. Written by a script."""\n\n'
        f'TENSORFLOW = "{tf.__version__}"\n'
        f"GRAPH_VERSION = {tf.version.GRAPH_DEF_VERSION}\n"
        f"MIN_PRODUCER = {tf.version.GRAPH_DEF_VERSION_MIN_PRODUCER}\n"
    )


def outputs():
    return {
        PACKAGE / "proto" / "schemas.binpb": schemas().SerializeToString(deterministic=True),
        PACKAGE / "schema" / "ops.binpb": op_signatures().SerializeToString(deterministic=True),
        PACKAGE / "schema" / "release.py": version_module().encode(),
    }


if __name__ == "__main__":
    for path, content in outputs().items():
        path.write_bytes(content)
        print(f"{path.relative_to(PACKAGE)}: {len(content):,} bytes")
