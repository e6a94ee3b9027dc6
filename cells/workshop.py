"""`workshop`: tools with which an agent finds what fails in its colony, and proposes a change."""

from collections.abc import Sequence

from attrs import frozen

from colony.cell import (
    Address,
    Cell,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    Offers,
    Power,
    Replay,
    ToolSpec,
    arguments,
    dumps,
    param,
    result_turn,
    turns,
)
from colony.toolkit.workshop import TOOLS


@frozen
class Params:
    autonomous: bool = param(
        doc="Let the gate commit a trusted agent's proposal without a person.", default=False
    )


class WorkshopCell(Cell[Params]):
    params_class = Params
    replay = Replay.REPEAT  # A repeated proposal gets its first verdict.
    times_out = False  # A rehearsal takes as long as its model calls do.
    guarded = True

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("tool", "reads all conversations and code, and proposes changes")]

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return ToolSpec.offers(TOOLS, address)

    @property
    def concurrency(self) -> int:
        return 4

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        spec, calls = ToolSpec.called(TOOLS, delivery), turns(delivery.body, "tool_call")
        hop: JsonObject = {"operation": "workshop"}
        try:
            if spec is None or len(calls) != 1:
                raise CellError("invalid_input", "expected one tool call, over a call edge")
            text = dumps(await self._use(delivery, spec.verb, arguments(calls[0])))
        except CellError as error:
            text, hop = error.text, hop | {"finish_reason": "error", "error_code": error.code}
        call_id = calls[0].get("id") if calls else None
        return [Emission(hop, {"messages": [result_turn(text, call_id)]})]

    async def _use(self, delivery: Delivery, tool: str, given: JsonObject) -> JsonObject:
        try:
            return await self.context.use_workshop(
                delivery, tool, given, autonomous=self.params.autonomous
            )
        except Invalid as error:
            raise CellError("invalid_input", str(error)) from None
