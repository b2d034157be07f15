"""Much is imported on first use, so any module may be the first. None may depend on the order."""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path

EACH_FIRST = """
import importlib, pkgutil, sys
import graphdef
from graphdef.rules import tables

eager = set(sys.modules)
names = [module.name for module in pkgutil.walk_packages(graphdef.__path__, "graphdef.")]
for name in names:
    if name not in eager and not name.endswith("__main__"):
        for loaded in [loaded for loaded in sys.modules if loaded.startswith("graphdef.") and loaded not in eager]:
            parent, _, child = loaded.rpartition(".")
            if parent in eager:
                vars(sys.modules[parent]).pop(child, None)
            del sys.modules[loaded]
        for table in (tables.SHAPES, tables.KERNELS, tables.GRADIENTS, tables.DECOMPOSITIONS, tables.ONNX_RULES):
            table._rules.clear()
        importlib.import_module(name)
print(len(names))
"""


def test_every_module_can_be_imported_first():
    done = subprocess.run([sys.executable, "-c", EACH_FIRST], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 200


def test_a_family_holds_all_rules_of_its_ops():
    """Loading stops at the first family that knows an op, so no later one may add to it."""
    script = """
        import importlib
        from graphdef.rules import tables
        families = {}
        for family in tables.OP_FAMILIES.waiting:
            importlib.import_module(family)
            for table in (tables.SHAPES, tables.KERNELS, tables.GRADIENTS, tables.DECOMPOSITIONS):
                for op in table._rules:
                    families.setdefault(op, {}).setdefault(table.kind, family)
        print([op for op, found in families.items() if len(set(found.values())) > 1], len(families) > 900)
    """
    finished = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert finished.stdout == "[] True\n", finished.stderr


def test_no_other_layer_uses_the_private_members_of_the_ir():
    def private_names(paths, keeps):
        nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
        return {n.attr for n in nodes if isinstance(n, ast.Attribute) and re.match("_[a-z]", n.attr) and keeps(n)}

    def is_own(attribute):
        return getattr(attribute.value, "id", None) == "self"

    package = Path(__file__).parents[1] / "src" / "graphdef"
    inside = set((package / "ir").glob("*.py"))
    outside = set(package.rglob("*.py")) - inside
    of_the_ir = private_names(inside, is_own) - {"_find", "_read"}
    assert len(of_the_ir) > 30 and of_the_ir & private_names(outside, lambda n: not is_own(n)) == set()
