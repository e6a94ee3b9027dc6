"""What a boot and a one-edge mutation cost as a colony grows.

    python -m benchmarks.mutation [CELLS ...]

The cells are stores in hives of 50, wired in chains. A mutation is timed from the request to its
verdict: planned, committed and switched. Exits 1 if the largest colony costs over 3 times the
smallest.
"""

import json
import logging
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
import trio

from colony.model.json import JsonObject
from colony.runtime.colony import open_colony
from colony.runtime.core.options import Options

CELLS_PER_HIVE = 50
MUTATIONS = 200
MAX_RATIO = 3

STORE = {
    "cell": {"type": "store"},
    "params": {"schema": {"rows": {"id": "text"}}},
    "contract": {"version": "1.0.0", "settings": {}, "consumes": {}},
}


def write_node(folder: Path, config: JsonObject) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))


def hive(pairs: list[tuple[str, str]]) -> JsonObject:
    edges = [{"from": a, "to": b, "condition": "has(hop.route)"} for a, b in pairs]
    return {"cell": {"type": "hive"}, "params": {"graph": {"edges": edges}}}


def write_colony(root: Path, cells: int) -> None:
    hives = [f"h{number}" for number in range(max(1, cells // CELLS_PER_HIVE))]
    names = [f"c{number}" for number in range(CELLS_PER_HIVE)]
    write_node(root / "main", hive([(".", name) for name in hives]))
    for name in hives:
        write_node(root / "main" / name, hive(list(zip([".", *names], names, strict=False))))
        for cell in names:
            write_node(root / "main" / name / cell, STORE)


async def measure(root: Path) -> tuple[float, float, float]:
    """Seconds for the first boot, for a reboot, and for the median mutation."""
    boots, mutations = [], []
    edge = {"from": "./c1", "to": "./c3", "condition": "hop.route == 'skip'"}
    diffs = ({"add_edges": [edge]}, {"remove_edges": [{"match": edge}]})
    for rounds in (0, MUTATIONS):
        start = time.perf_counter()
        async with open_colony(Options(root)) as colony:
            boots.append(time.perf_counter() - start)
            for number in range(rounds):
                start = time.perf_counter()
                verdict = await colony.rewirer.submit({"scope": "/h0", "diff": diffs[number % 2]})
                mutations.append(time.perf_counter() - start)
                if verdict.outcome != "committed":
                    raise SystemExit(f"refused: {verdict.document}")
    return boots[0], boots[1], statistics.median(mutations)


def main() -> int:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    costs = []
    print(f"{'cells':>7} {'first boot':>11} {'reboot':>9} {'one edge':>10}")
    for cells in sorted(map(int, sys.argv[1:])) or [50, 5000]:
        with TemporaryDirectory() as folder:
            write_colony(Path(folder), cells)
            first, again, mutation = trio.run(measure, Path(folder))
        costs.append(mutation)
        print(f"{cells:>7} {first:>9.2f} s {again:>7.2f} s {mutation * 1000:>7.2f} ms")
    ratio = costs[-1] / costs[0]
    print(f"largest to smallest: {ratio:.2f} times (at most {MAX_RATIO})")
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
