"""Coverage-guided fuzzing with atheris, one target after another.

`.fuzz/` keeps each target's corpus for the next run, and an input for each place that failed.
"""

import argparse
import random
import re
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path

import atheris

from tests.fuzz import TARGETS
from tests.fuzz.target import MAX_BYTES

FOLDER = Path(".fuzz")


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    with atheris.instrument_imports(include=["colony", "cells"]):
        target = import_module(f"tests.fuzz.{name}").TARGET
    corpus, failures = FOLDER / name / "corpus", FOLDER / name / "failures"
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        try:
            target.timed(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            path = failures / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.3:
            return atheris.Mutate(data, max_size)
        return target.mutated(rng, data)[:max_size]

    flags = [f"-max_total_time={seconds}", f"-max_len={MAX_BYTES}", "-len_control=0", "-timeout=60"]
    flags += ["-print_final_stats=1", f"-artifact_prefix={failures}/"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


def passes(name, seconds):
    folder = FOLDER / name
    for part in ("corpus", "failures"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for old in (folder / "failures").iterdir():  # The run tries them again first.
        old.replace(folder / "corpus" / old.name)
    command = [sys.executable, "-m", "tests.fuzz", "--child", "--seconds", str(seconds), name]
    with (folder / "log").open("w") as log:
        status = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    runs = re.search(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    failures = sorted((folder / "failures").iterdir())
    print(f"{name}: {int(runs[1]) if runs else 0:,} executions, {len(failures)} failures")
    for path in [*failures, *([folder / "log"] if status else [])]:
        print(f"  see {path}")
    sys.stdout.flush()
    return bool(runs) and not failures and not status


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=1200, help="for all targets together")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check this one input")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = args.targets or TARGETS
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no target {min(unknown)!r}. There are: {', '.join(TARGETS)}")
    if args.replay:
        for name in names:
            import_module(f"tests.fuzz.{name}").TARGET.timed(args.replay.read_bytes())
    elif args.child:
        fuzz(names[0], args.seconds)
    else:
        results = [passes(name, max(1, args.seconds // len(names))) for name in names]
        sys.exit(not all(results))


if __name__ == "__main__":
    main()
