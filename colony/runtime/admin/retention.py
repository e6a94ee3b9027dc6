"""Once an hour: trim old keys, and past `retention_days` traces, turns, blobs and refusals."""

from __future__ import annotations

from functools import partial

import structlog
import trio

from colony.model.json import dumps
from colony.runtime.core.clock import DAY
from colony.runtime.core.services import Services
from colony.runtime.delivery.traces import Traces
from colony.storage import history, retention, turns

KEY_DAYS = 7
FIRST_SECONDS = 60
EVERY_SECONDS = 3600

log = structlog.get_logger("retention")


async def run_retention(services: Services, traces: Traces, backup_lock: trio.Lock) -> None:
    await trio.sleep(FIRST_SECONDS)
    while True:
        try:
            await trim(services, traces, backup_lock)
        except Exception as error:  # A pass that fails must not take the colony with it.
            log.warning("trim_failed", cause=str(error))
        await trio.sleep(EVERY_SECONDS)


async def trim(services: Services, traces: Traces, backup_lock: trio.Lock) -> None:
    """Small transactions, so that traffic passes between them."""
    journal, now, days = services.journal, services.clock.now(), services.settings.retention_days
    await journal.write(partial(retention.delete_keys, cutoff=int(now - KEY_DAYS * DAY)))
    if days is None:
        return
    cutoff, position, hops = int(max(0, now - days * DAY)), (0, 0), 0
    await journal.write(partial(history.delete_refusals, cutoff=cutoff))
    await journal.write(partial(retention.delete_usage, cutoff=cutoff))
    while rows := await journal.read(partial(retention.old_rows, cutoff=cutoff, after=position)):
        position = rows[-1][:2]
        seqs = [seq for _, seq, trace, live in rows if not (live or traces.is_open(trace))]
        hops += await journal.write(partial(retention.delete_rows, seqs=dumps(seqs)))
    while await journal.write(partial(turns.delete_old, cutoff=cutoff, limit=retention.BATCH)):
        pass
    async with backup_lock:
        blobs = await journal.read(
            partial(retention.delete_blobs, blobs=services.blobs, cutoff=cutoff)
        )
    if hops or blobs:
        log.info("trimmed", hops=hops, blobs=blobs)
