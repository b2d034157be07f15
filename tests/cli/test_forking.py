import subprocess
import sys

import pytest

SCRIPT = """
import os, time
from graphdef.cli.forking import in_child
with in_child(lambda: {work}) as result:
    print({asked})
"""


@pytest.mark.parametrize(
    ("work", "asked", "printed"),
    [
        ("os.getppid()", "result() == os.getpid()", "True"),
        ("bytes(1 << 22)", "len(result())", "4194304"),
        ("1 / 0", "result()", "None"),
        ("lambda: 'no pickle'", "result()", "None"),
        ("os.abort()", "result()", "None"),
        ("time.sleep(600)", "'not waited for'", "not waited for"),
    ],
)
def test_a_child_gives_its_result_or_none(work, asked, printed, tmp_path):
    command = [sys.executable, "-c", SCRIPT.format(work=work, asked=asked)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (finished.stdout, finished.stderr) == (f"{printed}\n", "")
