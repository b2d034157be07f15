"""The data in the package is what the script makes from the installed TensorFlow."""

import json
import subprocess
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2
from google.protobuf.message import Message

from graphdef.proto import OpList

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "graphdef"

COMPARE = """
import json, runpy, sys
outputs = runpy.run_path(sys.argv[1])["outputs"]()
print(json.dumps({path.name: path.read_bytes() == content for path, content in outputs.items()}))
"""


def texts(message):
    """The name and value of every text field, at any depth."""
    for field, value in message.ListFields():
        for item in [value] if isinstance(value, str | bytes | int | float | Message) else value:
            if isinstance(item, Message):
                yield from texts(item)
            elif isinstance(item, str | bytes):
                yield field.name, item if isinstance(item, str) else item.decode("latin-1")


def test_the_data_is_current():
    # In a process of its own, because other tests load libraries that register more ops.
    command = [sys.executable, "-c", COMPARE, ROOT / "scripts" / "dump_tensorflow.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert json.loads(printed.splitlines()[-1]) == {"schemas.binpb": True, "ops.binpb": True, "release.py": True}


def test_the_op_signatures_hold_no_prose():
    found = list(texts(OpList.FromString((PACKAGE / "schema" / "ops.binpb").read_bytes())))
    assert ("name", "Conv2D") in found
    assert not {field for field, _ in found} & {"summary", "description", "explanation"}
    assert [text for _, text in found if len(text.split()) > 2] == []


def test_the_schemas_hold_no_prose():
    found = list(texts(descriptor_pb2.FileDescriptorSet.FromString((PACKAGE / "proto" / "schemas.binpb").read_bytes())))
    assert ("name", "GraphDef") in found
    assert [text for _, text in found if len(text.split()) > 1] == []
