"""What the planner may know beyond the topology. The shell supplies it; the planner only asks.

Every lookup is about one address or one cell, so a small diff never reads the whole colony.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from attrs import field, frozen

from colony.model.address import Address
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.powers import Declaration
from colony.model.settings import Settings
from colony.model.template import Library, Template
from colony.routing.offers import OffersOf, declared

# One thing that a deploy can change: subject, kind and name. See `deploy/difference.py`.
Key = tuple[str, str, str]


class Past:
    """What a deploy, its undo and an export read. This one is of a colony with no files."""

    def content(self, digest: str) -> bytes | None:
        """A file that was deployed or replaced, or is being deployed, by its SHA-256."""
        return None

    def deployed(self) -> Mapping[Key, str]:
        return {}

    def file(self, address: Address | None, name: str) -> bytes | None:
        """Today's, in a node's folder or else in the root. A link reads as nothing."""
        return None

    def files(self, address: Address, spared: Sequence[str]) -> Iterable[str]:
        """Those beside a node's config, without databases and the `spared` folders."""
        return ()

    def overlaid(self, address: Address) -> Collection[str]:
        """The params of a cell that messages have set, which win over its config."""
        return ()

    def edges(self) -> Sequence[Json]:
        """Every edge that a mutation has asked for, with its env tokens."""
        return ()

    def seeded(self, address: Address) -> Mapping[str, Sequence[JsonObject]]:
        """What `seed_rows` has put into a store, by table."""
        return {}


@frozen
class Folder:
    """Something that stands on disk at an address, registered or not."""

    # Its `config.json` as written. None if there is none, or it is not a JSON object.
    document: JsonObject | None = field(default=None, repr=False)
    has_store: bool = False  # a `cell.db` lies in it
    is_directory: bool = True  # False: a plain file or a link is in the way


@frozen(kw_only=True)
class Facts:
    library: Library
    env: Mapping[str, str] = field(repr=False)
    now: int  # Unix seconds
    new_id: Callable[[], str]
    cell_types: Collection[str]  # without "hive" and "ref"
    # What is at an address on disk today; None if nothing. Must not raise.
    folder: Callable[[Address], Folder | None]
    # Why the node's cell type refuses `node.config.params`, or None. Never quotes a value.
    check_params: Callable[[Node], str | None]
    # By cell id. Running: it has a task now, which forbids a resume.
    running: Callable[[str], bool] = lambda _: False
    failed: Callable[[str], bool] = lambda _: False
    # Whether the directory that a template was read from is still there.
    template_stands: Callable[[Template], bool] = lambda _: True
    # Whether `<local>/<this directory name>` exists.
    template_folder_taken: Callable[[str], bool] = lambda _: False
    # The names under `system.tools` in a standing llm cell's `cell.db` (or, without one, in its
    # seed). None: unknown, which silences the warnings about tools.
    tools: Callable[[Node], Collection[str] | None] = lambda _: None
    # What a cell offers: what it has said under its id, or else what its config tells.
    offers: OffersOf = declared
    # What the type of a cell says about its powers and params.
    declaration: Callable[[Node], Declaration] = lambda _: Declaration()
    settings: Settings = Settings()
    past: Past = Past()
    by_operator: bool = True
