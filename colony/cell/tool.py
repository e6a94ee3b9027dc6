"""The base of cells that answer exactly one `tool_call` with exactly one `tool_result`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from attrs import field, frozen

from colony.cell.base import Cell
from colony.cell.bodies import CellError, Stopwatch, arguments, result_turn
from colony.cell.delivery import Delivery
from colony.cell.tool_spec import ToolSpec
from colony.model.address import Address
from colony.model.json import JsonObject
from colony.model.message import Emission
from colony.model.offers import Offers
from colony.model.structure import Invalid
from colony.model.turns import turns

P = TypeVar("P")


@frozen
class ToolResult:
    text: str
    hop: JsonObject = field(factory=dict)
    # What a model must know of the hop, which it never sees. It leads the text of an offered tool.
    note: str = ""


class ToolCell(Cell[P]):
    # The hop's `operation`, unless a result or an error names another.
    operation: ClassVar[str]
    # Hop keys that every error carries.
    error_hop: ClassVar[JsonObject] = {}

    @abstractmethod
    async def call(self, arguments: JsonObject) -> ToolResult:
        """Do the work, or raise `CellError`. `Invalid` is answered as `invalid_input`."""

    @classmethod
    def tool_specs(cls, params: P) -> Sequence[ToolSpec]:
        """The tools that it offers over a call edge."""
        return ()

    @classmethod
    def offers(cls, params: P, address: Address) -> Offers:
        return ToolSpec.offers(cls.tool_specs(params), address)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch, call_id = Stopwatch(), None
        spec = ToolSpec.called(self.tool_specs(self.params), delivery)
        try:
            calls = turns(delivery.body, "tool_call")
            if len(calls) != 1:
                raise CellError("invalid_input", f"expected one tool_call turn, got {len(calls)}")
            call_id = calls[0].get("id")
            given = arguments(calls[0])
            result = await self.call(spec.arguments(given) if spec else given)
        except Invalid as error:
            result = self._failure(CellError("invalid_input", str(error)))
        except CellError as error:
            result = self._failure(error)
        hop = {"operation": self.operation, **result.hop, "duration_ms": stopwatch.ms}
        text = f"[{result.note}]\n{result.text}" if spec and result.note else result.text
        return [Emission(hop, {"messages": [result_turn(text, call_id)]})]

    def _failure(self, error: CellError) -> ToolResult:
        hop = {"finish_reason": "error", "error_code": error.code, **self.error_hop, **error.hop}
        return ToolResult(error.text, hop)
