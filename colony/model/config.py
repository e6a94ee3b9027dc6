"""`config.json`, parsed. The cell type checks `params`; `colony.cel` checks the expressions."""

from collections.abc import Mapping

from colony.model.boundary import Boundary
from colony.model.contract import FIELD_TYPES, Contract, Field
from colony.model.edge_spec import EdgeSpec
from colony.model.faults import Faults, Reader
from colony.model.hive_params import read_boundary, read_graph
from colony.model.json import JsonObject
from colony.model.node import HIVE, Config, Provenance
from colony.model.offers import read_offers
from colony.model.retry import read_retry
from colony.model.substitution import substitute
from colony.model.violation import Violation

REF = "ref"
INGRESS_KEYS = ("turn_id", "session_id", "user_id", "chat_id", "locale")

_CELL_KEYS = (
    "type",
    "id",
    "timeout",
    "idle_timeout_ms",
    "message_timeout",
    "mailbox_size",
    "restart_limit",
    "provenance",
    "template",
    "moved_from",
    "order_by",
    "approve",
    "retry",
    "offers",
)
_NO_SURFACE = (
    "meclaw has withdrawn this key and the route /surface/. Remove it, and send the page to a "
    "cell of type web, which serves it under its params.mount."
)


def parse_config(document: JsonObject, env: Mapping[str, str]) -> Config:
    """`document` is as on disk. Raises `Faults` with all that is wrong with it."""
    faults: list[Violation] = []
    try:
        resolved = substitute(document, env=env)
    except Faults as error:
        faults.extend(error.violations)
        resolved = document
    top = Reader(resolved, "", faults)
    if top.raw.get("cell") is None:
        top.fault("cell", 'is required, like {"type": "hive"}')
        raise Faults(faults)
    cell, params = top.at(top.raw["cell"], "cell"), top.child("params")
    cell.only((*_CELL_KEYS, "surface") if "surface" in cell.raw else _CELL_KEYS)
    if "surface" in cell.raw:
        cell.fault("surface", _NO_SURFACE)
    kind = REF if is_ref(resolved) else cell.require("type", str)
    cell.get("id", str)
    contract, boundary = Contract(), Boundary()
    if kind == HIVE:
        read_graph(params)
        boundary = read_boundary(params, Reader({}, "", []))
    elif kind == REF:
        cell.require("template", str)
    elif kind:
        contract = _read_contract(top)
    elif cell.raw.get("type") == "":
        cell.fault("type", "must not be empty")
    config = Config(
        type=kind,
        document=document,
        params=params.raw,
        contract=contract,
        boundary=boundary,
        provenance=_read_provenance(cell),
        timeout=_integer(cell, "timeout", -1) or 0,
        idle_timeout_ms=_integer(cell, "idle_timeout_ms", 0),
        message_timeout_ms=cell.get("message_timeout", int),
        mailbox_size=_integer(cell, "mailbox_size", 1),
        restart_limit=5 if (limit := _integer(cell, "restart_limit", 0)) is None else limit,
        order_by=cell.get("order_by", str),
        approve=_read_approve(cell),
        retry=None if cell.get("retry", dict) is None else read_retry(cell.child("retry")),
        offers=None if cell.get("offers", dict) is None else read_offers(cell.child("offers")),
    )
    for key in ("order_by", "approve", "retry", "offers") if kind == HIVE else ():
        if getattr(config, key) is not None:
            cell.fault(key, "a hive has no mailbox. Set this on a cell inside it.")
    if faults:
        raise Faults(faults)
    return config


def is_ref(document: JsonObject) -> bool:
    cell = document.get("cell")
    return isinstance(cell, dict) and (cell.get("type") == REF or cell.get("template") is not None)


def graph_edges(config: Config) -> tuple[EdgeSpec, ...]:
    """The edges in a hive's `params.graph`; none for a cell."""
    return read_graph(Reader(config.params, "/params", [])) if config.type == HIVE else ()


def ignored_entries(config: Config) -> list[Violation]:
    """The ports and drains of a hive that were read and dropped."""
    notes: list[Violation] = []
    if config.type == HIVE:
        read_boundary(Reader(config.params, "/params", []), Reader({}, "/params", notes))
    return notes


def _read_approve(cell: Reader) -> str | None:
    if isinstance(value := cell.raw.get("approve"), bool):
        return "true" if value else None
    condition: str | None = cell.get("approve", str)
    return condition


def _integer(block: Reader, key: str, minimum: int) -> int | None:
    value: int | None = block.get(key, int)
    if value is not None and value < minimum:
        block.fault(key, f"must be at least {minimum}")
    return value


def _read_provenance(cell: Reader) -> Provenance | None:
    if cell.get("provenance", dict) is None:
        return None
    block = cell.child("provenance")
    name, version = block.require("template", str), block.get("template_version", str)
    chain: list[tuple[str, str | None]] = []
    for link in block.get("template_chain", list, []):
        match link:
            case [str(), str() | None]:
                chain.append((link[0], link[1]))
            case _:
                block.fault("template_chain", "each entry must be [name, version or null]")
    at = block.get("instantiated_at", int, 0)
    return Provenance(name, version, tuple(chain) or ((name, version),), at)


def _read_contract(top: Reader) -> Contract:
    incomplete = "contract_incomplete"
    if top.raw.get("contract") is None:
        return Contract()
    if not isinstance(top.raw["contract"], dict):
        example = '{"version": "1.0.0", "settings": {}, "consumes": {}}'
        top.fault("contract", f"expected at least {example}, or no contract", incomplete)
        return Contract()
    block = top.child("contract")
    version = block.require("version", str, incomplete)
    if block.raw.get("version") == "":
        block.fault("version", "must not be empty", incomplete)
    settings = block.at(block.require("settings", dict, incomplete), "settings")
    consumes = block.at(block.require("consumes", dict, incomplete), "consumes")
    emits, ingress = block.child("emits"), block.child("ingress")
    ingress_context = ingress.strings("context")
    if not set(ingress_context) <= set(INGRESS_KEYS):
        ingress.fault("context", f"allows only {', '.join(INGRESS_KEYS)}", "edge_schema")
    return Contract(
        version=version,
        consumes_body=_read_fields(consumes.child("body")),
        consumes_context=_read_fields(consumes.child("context")),
        consumes_hop=_read_fields(consumes.child("hop")),
        emits_body=_read_fields(emits.child("body"), enums=True),
        emits_hop=_read_fields(emits.child("hop"), enums=True),
        reads_inbound_edges="inbound_edges" in consumes.child("topology").raw,
        multi_send_capable=block.get("multi_send_capable", bool, False),
        ingress_context=ingress_context,
        operator_set=tuple(
            name for name, setting in settings.members() if setting.get("operator_set", bool)
        ),
        internal_writes=block.choice("write_surface", ("open", "internal"), "open") == "internal",
        transferable=block.choice("transfer", ("all", "none"), "all") == "all",
    )


def _read_fields(block: Reader, *, enums: bool = False) -> tuple[Field, ...]:
    fields = []
    for name, spec in block.members():
        values = spec.get("values", list) if enums else None
        kind, required = spec.choice("type", FIELD_TYPES), spec.get("required", bool, True)
        fields.append(Field(name, kind, required, None if values is None else tuple(values)))
    return tuple(fields)
