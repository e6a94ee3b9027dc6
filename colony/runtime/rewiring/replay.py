"""Routing recent real emissions through a planned graph, to preview it. No cell runs."""

from __future__ import annotations

from functools import partial
from heapq import merge
from itertools import islice

import apsw
import trio

from colony.model.json import JsonObject
from colony.model.topology import Topology
from colony.mutation.replay import Logged, replay
from colony.routing.offers import OffersOf
from colony.runtime.core.services import Services
from colony.storage import mail

MAX_REPLAY = 10_000


async def replay_recent(
    services: Services, before: Topology, after: Topology, count: int, offers_of: OffersOf
) -> JsonObject:
    emissions = await services.journal.read(partial(_recent, min(count, MAX_REPLAY)))
    route = partial(replay, bridged=services.options.bridged, offers_of=offers_of)
    return await trio.to_thread.run_sync(route, before, after, emissions, services.settings)


def _recent(count: int, connection: apsw.Connection) -> list[Logged]:
    """Newest first: messages from outside, and emissions, also those that no edge took."""
    routed = mail.emissions(connection, count).fetchall()
    lost = mail.unrouted_emissions(connection, count).fetchall()
    newest = merge(routed, lost, key=lambda row: row[0], reverse=True)
    return [Logged.stored(*row) for row in islice(newest, count)]
