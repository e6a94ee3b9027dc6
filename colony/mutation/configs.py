"""Reading a `config.json` that a diff writes, with the checks that the next boot will make."""

from collections.abc import Iterable

from colony.model.address import Address
from colony.model.config import parse_config
from colony.model.faults import Faults, described
from colony.model.json import JsonObject
from colony.model.node import HIVE, Config, Node
from colony.model.structure import suggestion
from colony.model.violation import Violation
from colony.mutation.blueprint import cell_type
from colony.mutation.draft import Draft
from colony.mutation.findings import Stage
from colony.mutation.probes import expression_faults


def require_known_type(draft: Draft, address: Address, kind: str) -> None:
    known = draft.facts.cell_types
    if kind and kind != HIVE and kind not in known:
        message = f"{address}: no cell type '{kind}'.{suggestion(kind, list(known))}"
        draft.report(Stage.POST_STATE_ADDRESSES, "unknown_cell_type", "", message)


def read_config(draft: Draft, address: Address, node_id: str, document: JsonObject) -> Config:
    """What cannot be read is reported, and gives a config that has only its type."""
    try:
        config = parse_config(document, draft.facts.env)
    except Faults as error:
        report_faults(draft, address, error.violations)
        return Config(cell_type(document))
    if faults := expression_faults(config):
        report_faults(draft, address, faults)
    checkable = config.type in draft.facts.cell_types
    if checkable and (fault := draft.facts.check_params(Node(address, node_id, config))):
        draft.report(Stage.STAGING, "invalid_params", "", f"{_file(address)}: {fault}")
    return config


def report_faults(draft: Draft, address: Address, faults: Iterable[Violation]) -> None:
    draft.broken.add(address)
    for found in faults:
        draft.report(Stage.STAGING, found.code, "", f"{_file(address)}: {described(found)}")


def _file(address: Address) -> str:
    return address.resolve("config.json")
