"""Fuzz one of our parsers. It needs `pip install atheris`.

    python scripts/fuzz.py TARGET [libFuzzer flags, such as -max_total_time=120]

An input that fails is saved in the current folder. Give that file in place of the flags to run it again.
"""

import sys
import tempfile
from pathlib import Path

import atheris

LIMITS = ["-rss_limit_mb=2000", "-timeout=10"]


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    with atheris.instrument_imports(include=["graphdef"]):
        from support.fuzz_targets import TARGETS

        if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
            sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
        target, arguments = TARGETS[sys.argv[1]], sys.argv[2:]
        seeds = target.seeds()
        for seed in seeds:  # what the library imports on first use is instrumented too
            target.accepts(seed)

    folder = Path(tempfile.mkdtemp(prefix="graphdef-fuzz-"))  # it outlives the run, as libFuzzer never returns
    corpus, dictionary = folder / "corpus", folder / "dictionary"
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in target.words))
    if all(argument.startswith("-") for argument in arguments):
        arguments.append(str(corpus))
    atheris.Setup([sys.argv[0], *LIMITS, f"-dict={dictionary}", *arguments], target.accepts)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
