"""Make a frozen classifier ready to serve, with no TensorFlow: optimise it, then edit it by hand to name the class.

Usage: python examples/demo.py [FOLDER]
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import graphdef as gd

CLASSIFIER = Path(__file__).with_name("classifier.pb")


def edit(source, destination):
    model = gd.load(source)
    graph = model.graph

    # The dense layer now reads the features directly, and nothing needs the dropout branch.
    graph.tensor("dropout/cond/Merge:0").replace_uses(graph.tensor("flatten/Reshape:0"))
    graph.add_op("ArgMax", [graph.tensor("probabilities:0"), 1], name="label")

    model.save(destination)


def run_graphdef(*arguments):
    words = [os.path.relpath(word) if isinstance(word, Path) else word for word in arguments]
    print(f"\n$ graphdef {shlex.join(words)}", flush=True)
    subprocess.run([sys.executable, "-m", "graphdef", *words], check=True)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    edited, serving, text = folder / "edited.pb", folder / "serving.pb", folder / "serving.pbtxt"

    run_graphdef("info", CLASSIFIER)
    run_graphdef("check", CLASSIFIER)

    run_graphdef("optimize", CLASSIFIER, folder / "optimized.pb", "--bind", "is_training=false", "--force")

    print(f"\n# In Python: bypass the dropout, add an ArgMax named 'label', and save {edited}")
    edit(CLASSIFIER, edited)

    run_graphdef("extract", edited, serving, "--inputs", "image:0", "--outputs", "probabilities:0,label:0", "--force")
    run_graphdef("check", serving)
    run_graphdef("convert", serving, text, "--force")

    before, after = (gd.load(path).graph.num_op_nodes for path in (CLASSIFIER, text))
    print(f"\n{before} nodes became {after}. Read them in {text}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
