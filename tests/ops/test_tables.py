"""What must hold of every rule."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import graphdef as gd
from graphdef.rules.tables import DECOMPOSITIONS, KERNELS, ONNX_RULES, SHAPES

ROOT = Path(__file__).parents[2]
OPS = gd.OpRegistry()


def built_in(table):
    return [op for op in table.ops() if table.find(op).function.__module__.startswith("graphdef.")]


@pytest.mark.parametrize("table", [SHAPES, KERNELS, DECOMPOSITIONS, ONNX_RULES], ids=lambda table: table.kind)
def test_every_rule_fits_its_ops_signature(table):
    for op in built_in(table):
        rule, schema = table.find(op), OPS[op]
        keywords = dict.fromkeys(name for name in rule.keywords if name in schema.attrs or name == "ctx")
        assert inspect.signature(rule.function).bind(*schema.inputs, **keywords), op


def test_every_op_that_runs_has_a_shape_rule():
    assert not set(built_in(KERNELS)) - set(built_in(SHAPES))
    assert len(built_in(KERNELS)) >= 300


def test_no_op_that_does_io_or_calls_python_has_a_kernel():
    outside = r"\w*PyFunc\w*|(Read|Write)File|MatchingFiles|Save\w*|Restore\w*|Print\w*|\w*Summary\w*|\w*Dataset\w*"
    assert not [op for op in built_in(KERNELS) if re.fullmatch(outside, op)]


def test_the_table_in_the_docs_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_op_table.py"))
    ours = [line for line in script["page"]().splitlines() if line.startswith("|")]
    assert ours == [line for line in script["PAGE"].read_text().splitlines() if line.startswith("|")]


def test_the_rules_load_without_the_packages_that_are_slow_to_import():
    code = "import sys, graphdef.formats.onnx.api, graphdef.rules.tables as t; t.KERNELS.ops(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "graphdef.ops.array.basics" in modules and not {"ml_dtypes", "onnx", "onnxruntime", "rich"} & set(modules)
