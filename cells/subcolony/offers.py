"""Passing on what the other colony says that it offers."""

import trio

from colony.cell import CellContext, Invalid, Json, Offers

# Callers wait for the first word, so a colony that does not give it must not hold them up for ever.
PATIENCE_SECONDS = 10


class Relay:
    def __init__(self, context: CellContext) -> None:
        self._context = context
        self._told = False

    def tell(self, offers: Json) -> None:
        """Anything but an object means that it offers nothing."""
        try:
            read = Offers.from_json(offers if isinstance(offers, dict) else {})
        except Invalid as error:
            self._context.log.warning("the other colony's offers are faulty", cause=str(error))
            read = Offers()
        self._told = True
        self._context.offer(Offers(tools=read.tools, model=read.model, embeddings=read.embeddings))

    async def give_up_waiting(self) -> None:
        await trio.sleep(PATIENCE_SECONDS)
        if not self._told:
            self.tell(None)
