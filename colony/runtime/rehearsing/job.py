"""What the second process is told. It holds no params, and so no secret."""

import pickle
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

from attrs import frozen

from colony.model.address import Address
from colony.model.offers import Offers
from colony.model.settings import Settings
from colony.model.topology import Topology

# The cap on model calls where none is given, and the most that an agent gets.
CALLS_PER_TURN = 10

_FILE = "job.pickle"


class Runs(Enum):
    """Which of the messages that have no recorded answer a cell may really handle."""

    NOTHING = "nothing"
    READ_ONLY = "calls to read-only tools"
    ALL = "all"


@frozen(kw_only=True)
class CellPlan:
    """How one cell differs from the live one, and what it may run."""

    former: Address | None  # of the live cell that it is or replaces
    changed: bool
    rewired: bool  # its edges differ
    changed_after: int  # answers that were logged up to this row came from another version of it
    runs: Runs
    offers: Offers
    kind: str  # `module:class`
    approve: str | None
    converses: bool  # it is given its thread with each turn, and needs no stored one
    stateless: bool
    reaches_outside: bool
    checks_emits: bool


@frozen(kw_only=True)
class Version:
    """The colony with the change, or without it."""

    root: Path  # of its copy
    topology: Topology
    settings: Settings
    cell_plans: Mapping[str, CellPlan]  # by cell id

    def directory(self, address: Address) -> Path:
        return self.root / "main" / address[1:]


@frozen(kw_only=True)
class Job:
    before: Version
    after: Version
    differs: bool
    database: Path  # the live ones, which are only read
    blobs: Path
    hidden: tuple[Path, ...]  # from sandboxed children
    allow_unsandboxed: bool
    import_path: tuple[str, ...]
    checks: bytes | None
    last: int
    max_model_calls: int
    current_after: int  # traces that began after this row met the graph as it is now
    agent: str | None  # who asks, if not an operator

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def read(folder: Path) -> "Job":
        job: Job = pickle.loads((folder / _FILE).read_bytes())
        return job
