"""What a cell says it consumes and emits, and the checks of one message against that."""

from attrs import frozen

from colony.model.ids import is_uuid
from colony.model.json import Json, JsonObject, dumps, type_name

FIELD_TYPES = ("string", "number", "boolean", "object", "array", "blob_uuid")


@frozen
class Field:
    name: str
    type: str
    required: bool = True
    values: tuple[Json, ...] | None = None

    def fault(self, part: str, given: JsonObject) -> str | None:
        if self.name not in given:
            return f"{part}.{self.name} is required but missing" if self.required else None
        value = given[self.name]
        if not (is_uuid(value) if self.type == "blob_uuid" else type_name(value) == self.type):
            return f"{part}.{self.name} must be of type {self.type}, not {type_name(value)}"
        if self.values is not None and value not in self.values:
            return f"{part}.{self.name} must be one of {dumps(self.values)}"
        return None


@frozen
class Contract:
    """Each tuple of fields is sorted by name, which is the order of checking."""

    version: str = ""
    consumes_body: tuple[Field, ...] = ()
    consumes_context: tuple[Field, ...] = ()
    consumes_hop: tuple[Field, ...] = ()
    emits_body: tuple[Field, ...] = ()
    emits_hop: tuple[Field, ...] = ()
    reads_inbound_edges: bool = False
    multi_send_capable: bool = False
    ingress_context: tuple[str, ...] = ()
    operator_set: tuple[str, ...] = ()
    internal_writes: bool = False  # write_surface is "internal"
    transferable: bool = True

    @property
    def reads_attachments(self) -> bool:
        return any(field.name == "attachments" for field in self.consumes_body)

    def check_emits(self, body: JsonObject, hop: JsonObject) -> str | None:
        for part, fields, given in (("body", self.emits_body, body), ("hop", self.emits_hop, hop)):
            for field in fields:
                if fault := field.fault(part, given):
                    return fault
        return None


def check_consumes(
    contract: Contract, body: JsonObject, context: JsonObject, hop: JsonObject
) -> str | None:
    """The first fault, if any. An optional key is not looked at."""
    for part, fields, given in (
        ("body", contract.consumes_body, body),
        ("context", contract.consumes_context, context),
        ("hop", contract.consumes_hop, hop),
    ):
        for field in fields:
            if field.required and (fault := field.fault(part, given)):
                return fault
    return None
