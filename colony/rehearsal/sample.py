"""Which recordings a rehearsal takes from the live log. It blocks."""

import random
from collections import Counter
from collections.abc import Iterator

import apsw

from colony.evaluation.recording import Recording
from colony.model.address import Address
from colony.runtime.rehearsing.job import Job
from colony.storage import recordings
from colony.storage.blobs import BlobStore
from colony.storage.recordings import Place, Unreadable

# An agent's sample is drawn from this many times as many turns, so that it cannot be learnt.
POOL = 5


def candidates(connection: apsw.Connection, job: Job) -> list[Place]:
    """More than `order.last`, since some may not do. A colony without turns gives its traces."""
    has_agent = any(cell_plan.converses for cell_plan in job.before.cell_plans.values())
    places = recordings.last_turns(connection, POOL * job.last) if has_agent else []
    places = places or recordings.last_traces(connection, POOL * job.last)
    if job.agent:
        random.SystemRandom().shuffle(places)
    return places


def sample(
    connection: apsw.Connection, job: Job, places: list[Place], skipped: Counter[str]
) -> Iterator[tuple[str, Recording]]:
    """Each with the id of its trace. It reads one at a time, so that memory stays bounded."""
    blobs, seen = BlobStore(job.blobs), set[str]()
    for place in places:
        if len(seen) == job.last:
            return
        if recordings.is_under_way(connection, place.trace_id):
            continue
        try:
            recording = recordings.read(connection, blobs, place)
        except Unreadable as error:
            seen.add(place.message_id)
            skipped[str(error)] += 1
            continue
        if recording.root.id not in seen and _is_traffic(recording, job):
            seen.add(recording.root.id)
            yield place.trace_id, recording


def _is_traffic(recording: Recording, job: Job) -> bool:
    """Not the colony's own talk, nor what an agent that asks could have put there itself."""
    root = recording.root
    if job.agent and (root.role == "agent" or root.emitter == job.agent):
        return False
    if root.emitter and root.emitter not in job.before.topology.nodes:
        return False
    return not any(row.emitter and Address(row.emitter).reserved for row in recording.rows)
