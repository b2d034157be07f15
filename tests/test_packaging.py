"""The wheel holds all that the package needs, and works away from the checkout."""

import configparser
import email
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import graphdef as gd

ROOT = Path(__file__).parents[1]
CLASSIFIER = ROOT / "examples" / "classifier.pb"
METADATA = f"graphdef-{gd.__version__}.dist-info"

# None in sys.modules makes an import fail.
RUN_ENTRY_POINT = """
import os, pkgutil, sys
sys.modules.update(tensorflow=None, keras=None, tf_keras=None)
import graphdef
assert graphdef.__file__.startswith(os.environ["PYTHONPATH"]), graphdef.__file__
pkgutil.resolve_name(sys.argv.pop(1))()
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_the_wheel_is_universal(wheel):
    assert wheel.name == f"graphdef-{gd.__version__}-py3-none-any.whl"


def test_the_wheel_holds_only_the_package(unpacked):
    assert {path.name for path in unpacked.iterdir()} == {"graphdef", METADATA}


@pytest.mark.parametrize("name", ["py.typed", "proto/schemas.binpb", "schema/ops.binpb"])
def test_the_wheel_holds_the_data(unpacked, name):
    assert (unpacked / "graphdef" / name).read_bytes() == (ROOT / "src" / "graphdef" / name).read_bytes()


@pytest.mark.parametrize("name", ["LICENSE", "NOTICE"])
def test_the_wheel_holds_the_licence(unpacked, name):
    assert (unpacked / METADATA / "licenses" / name).read_bytes() == (ROOT / name).read_bytes()


def test_the_wheel_does_not_require_tensorflow(unpacked):
    required = email.message_from_bytes((unpacked / METADATA / "METADATA").read_bytes()).get_all("Requires-Dist")
    assert any(line.startswith("protobuf") for line in required)
    assert not [line for line in required if any(name in line.partition(";")[0] for name in ("tensorflow", "keras"))]


def test_the_command_works_outside_the_checkout_without_tensorflow(unpacked, tmp_path):
    entry_points = configparser.ConfigParser()
    entry_points.read(unpacked / METADATA / "entry_points.txt")
    command = [sys.executable, "-c", RUN_ENTRY_POINT, entry_points["console_scripts"]["graphdef"]]
    environment = {**os.environ, "PYTHONPATH": str(unpacked)}
    for arguments in (["convert", CLASSIFIER, "a.pbtxt"], ["check", "a.pbtxt"], ["convert", "a.pbtxt", "b.pb"]):
        subprocess.run([*command, *arguments], cwd=tmp_path, env=environment, check=True)
    assert gd.load(tmp_path / "b.pb").graph.to_proto() == gd.load(CLASSIFIER).graph.to_proto()
