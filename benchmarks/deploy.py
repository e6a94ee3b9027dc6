"""What a deploy of one changed file costs, beside reading the tree.

    python -m benchmarks.deploy [CELLS]

The cells are stores in hives of 50, each with one file beside its config. Reading the tree is what
a boot does to get its topology. A deploy is timed from the project's folder to the verdict: read,
compared, planned, committed and switched. Both are CPU time, and they take turns. Exits 1 if the
deploy costs 3 times the reading or more.
"""

import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from benchmarks.measuring import judge, quiet_logs
from benchmarks.mutation import hive, write_colony, write_node
from colony.runtime.colony import open_colony
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import check
from colony.storage.project import read_project

ROUNDS = 9
MAX_RATIO = 3


async def measure(project: Path, data: Path) -> dict[str, list[float]]:
    spent: dict[str, list[float]] = {"the files alone": [], "reading the tree": [], "deploy": []}
    write_node(data / "main", hive([]))
    async with open_colony(Options(data)) as colony:
        await colony.deploys.deploy(read_project(project))
        for number in range(ROUNDS):
            (project / "main/h0/c1/notes.md").write_text(f"Version {number}.\n")
            start = time.process_time()
            report = check(Options(project))
            checked = time.process_time()
            bundle = read_project(project)
            read = time.process_time()
            verdict = await colony.deploys.deploy(bundle)
            spent["deploy"].append(time.process_time() - checked)
            spent["reading the tree"].append(checked - start)
            spent["the files alone"].append(read - checked)
            if report.errors or verdict.outcome != "committed":
                raise SystemExit(f"refused: {report.errors} {verdict.document}")
    return spent


def main() -> int:
    quiet_logs()
    with TemporaryDirectory() as folder:
        project = Path(folder, "project")
        write_colony(project, int(sys.argv[1]) if sys.argv[1:] else 1000)
        for cell in project.glob("main/*/*/"):
            (cell / "notes.md").write_text(f"The notes of {cell}.\n")
        spent = trio.run(measure, project, Path(folder, "data"))
    for name, seconds in spent.items():
        print(f"{name}: {statistics.median(seconds) * 1000:.0f} ms")
    ratios = [a / b for a, b in zip(spent["deploy"], spent["reading the tree"], strict=True)]
    return int(not judge("deploy to reading the tree", ratios, at_most=MAX_RATIO))


if __name__ == "__main__":
    sys.exit(main())
