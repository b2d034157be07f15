"""Much is imported on first use, so any module may be the first. None may depend on the order."""

import subprocess
import sys
import textwrap

EACH_FIRST = """
import importlib, pkgutil, sys
import graphdef

eager = set(sys.modules)
names = [module.name for module in pkgutil.walk_packages(graphdef.__path__, "graphdef.")]
for name in names:
    if name not in eager and not name.endswith("__main__"):
        for loaded in [loaded for loaded in sys.modules if loaded.startswith("graphdef.") and loaded not in eager]:
            parent, _, child = loaded.rpartition(".")
            if parent in eager:
                vars(sys.modules[parent]).pop(child, None)
            del sys.modules[loaded]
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
        for family in tables._waiting_families():
            importlib.import_module(f"graphdef.ops.{family}")
            for table in (tables.SHAPES, tables.KERNELS, tables.GRADIENTS, tables.ONNX_RULES):
                for op in table._rules:
                    families.setdefault(op, {}).setdefault(table.kind, family)
        print([op for op, found in families.items() if len(set(found.values())) > 1], len(families) > 900)
    """
    finished = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert finished.stdout == "[] True\n", finished.stderr
