"""A cell or hive: its `config.json`, parsed, and its standing in the colony."""

from attrs import field, frozen

from colony.model.address import Address
from colony.model.boundary import Boundary
from colony.model.contract import Contract
from colony.model.json import JsonObject
from colony.model.offers import Offers
from colony.model.retry import Retry

HIVE = "hive"
# A key of a deployed config. It changes with the files beside it, so new code is a new config.
FILES_DIGEST = "files_digest"


@frozen
class Provenance:
    template: str
    version: str | None
    chain: tuple[tuple[str, str | None], ...]  # outermost first
    instantiated_at: int


@frozen
class Config:
    """`None` in a timing field means the colony's default."""

    type: str
    # As on disk: env tokens unresolved, so it holds no value from `.env`.
    document: JsonObject = field(factory=dict, repr=False)
    # Env tokens resolved: may hold secrets, and must never be stored or shown.
    params: JsonObject = field(factory=dict, repr=False)
    contract: Contract = Contract()
    boundary: Boundary = Boundary()
    provenance: Provenance | None = None
    timeout: int = 0
    idle_timeout_ms: int | None = None
    message_timeout_ms: int | None = None
    mailbox_size: int | None = None
    restart_limit: int = 5
    order_by: str | None = None  # CEL
    approve: str | None = None  # CEL
    retry: Retry | None = None
    offers: Offers | None = None  # in place of what its type offers


@frozen
class Node:
    address: Address
    id: str
    config: Config
    active: bool = True
    dormant: bool = False
    created_at: int = 0

    @property
    def type(self) -> str:
        return self.config.type

    @property
    def is_hive(self) -> bool:
        return self.config.type == HIVE
