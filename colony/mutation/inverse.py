"""How to take a commit back, in a form that is stored and read again by later releases."""

import hashlib
import re

import cattrs
from attrs import field, frozen
from cattrs.strategies import configure_tagged_union

from colony.model.address import Address
from colony.model.bundle import sha256
from colony.model.edge import Edge
from colony.model.json import Json, JsonObject, dumps_sorted
from colony.model.node import HIVE, Node
from colony.model.substitution import env_tokens

FORMAT = 1

_SECRET_NAME = re.compile(r"(^|[_-])(key|token|secret|password|passphrase|auth(orization)?)$", re.I)


@frozen
class Park:
    """Set aside a node that was added."""

    address: Address
    cell_id: str | None


@frozen
class Move:
    address: Address
    to: Address
    cell_id: str | None


@frozen
class Member:
    """A member of a `config.json`: a top-level one, or one of `params` or `cell`."""

    path: tuple[str, ...]
    was: tuple[Json, ...]  # its old value, or nothing if it was absent
    became: str  # the digest of its new value


@frozen
class FileChange:
    """The digests lead into `sources/`. None stands for no file."""

    name: str
    was: str | None
    became: str | None


@frozen
class Recorded:
    """A row of the record of what is deployed."""

    key: tuple[str, str, str]
    was: str | None
    became: str | None


@frozen
class Restore:
    address: Address
    cell_id: str | None
    members: tuple[Member, ...]
    files: tuple[FileChange, ...] = ()  # beside the config


Reversal = Park | Move | Restore


@frozen
class Standing:
    """A node's activity before the commit."""

    address: Address
    active: bool
    dormant: bool
    derived: bool  # False: its edges said otherwise, as for a new cell that nothing had reached


@frozen(kw_only=True)
class Inverse:
    format: int = FORMAT
    version: int  # of the graph that the commit made
    touched: tuple[Address, ...] = ()
    reversals: tuple[Reversal, ...] = ()  # in the order in which to take them
    own_cells: tuple[str, ...] = ()  # the ids that a `Park` may take along
    edges_added: tuple[Edge, ...] = ()
    edges_removed: tuple[Edge, ...] = ()
    standings: tuple[Standing, ...] = ()
    successors: dict[str, str] = field(factory=dict)  # old cell id to new
    irreversible: tuple[str, ...] = ()
    pruned: bool = False
    files: tuple[FileChange, ...] = ()  # outside the tree, by path in the root
    recorded: tuple[Recorded, ...] = ()

    def to_json(self) -> JsonObject:
        stored: JsonObject = _converter.unstructure(self)
        return stored

    @classmethod
    def from_json(cls, stored: Json) -> "Inverse | None":
        """None for what this release did not write and cannot read."""
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            return None
        try:
            return _converter.structure(stored, cls)
        except cattrs.BaseValidationError:
            return None


def restoring(node: Node, cell_id: str | None, document: JsonObject) -> tuple[Restore, list[str]]:
    """How to get from `document` back to the node's own, and the secrets left out of that."""
    old, new = members_of(node.config.document), members_of(document)
    members, withheld = [], []
    for path in {**old, **new}:
        was, became = value_at(old, path), digest(value_at(new, path))
        if digest(was) == became:
            continue
        if was and path[0] == "params" and is_secret(node.config.document, path[-1], was[0]):
            withheld.append(".".join(path))
        else:
            members.append(Member(path, was, became))
    return Restore(node.address, cell_id, tuple(members)), withheld


def members_of(document: JsonObject) -> dict[tuple[str, ...], Json]:
    members: dict[tuple[str, ...], Json] = {}
    for key, value in document.items():
        if key not in ("params", "cell"):
            members[key,] = value
        elif value:
            members.update(((key, name), member) for name, member in value.items())
    return members


def document_of(members: dict[tuple[str, ...], Json]) -> JsonObject:
    document: JsonObject = {}
    for path, value in members.items():
        (document.setdefault(path[0], {}) if len(path) > 1 else document)[path[-1]] = value
    return document


def value_at(members: dict[tuple[str, ...], Json], path: tuple[str, ...]) -> tuple[Json, ...]:
    return (members[path],) if path in members else ()


def digest(value: Json) -> str:
    return hashlib.sha256(dumps_sorted(value).encode()).hexdigest()


def file_digest(content: bytes | None) -> str | None:
    return None if content is None else sha256(content)


def is_secret(document: JsonObject, name: str, value: Json) -> bool:
    """Whether a param of this config is, or holds, a secret that is written out."""
    if document["cell"].get("type") == HIVE:
        return False
    if isinstance(value, dict):
        return any(is_secret(document, key, member) for key, member in value.items())
    if not isinstance(value, str) or not value or any(env_tokens(value)):
        return False
    setting = ((document.get("contract") or {}).get("settings") or {}).get(name)
    return bool(_SECRET_NAME.search(name) or (isinstance(setting, dict) and setting.get("secret")))


_converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
_converter.register_unstructure_hook(Address, str)
_converter.register_structure_hook(Address, lambda text, _: Address(text))
configure_tagged_union(
    Reversal, _converter, tag_name="do", tag_generator=lambda kind: kind.__name__.lower()
)
