"""A rehearsed turn as a scenario for `colony test`."""

from collections.abc import Collection

from colony.evaluation.recording import Recording, Row
from colony.model.json import JsonObject, dumps

MAX_BYTES = 200_000


def scenario(recording: Recording, outside: Collection[str]) -> JsonObject | None:
    """It scripts the cells `outside`, and expects the calls and the answer. `None` if too large."""
    root, turn = recording.root, recording.turn
    script = {
        address: [_reply(recording, row) for row in rows]
        for address, rows in recording.arrivals.items()
        if address in outside
    }
    send: JsonObject = {
        "to": root.target,
        "context": root.context,
        "hop": root.hop,
        "body": root.body,
    }
    if recording.reply:
        send["as_call"] = True
    called = [(row.target, row.hop.get("tool_name")) for row in recording.rows if not row.answers]
    expect: list[JsonObject] = [
        {"to": to, "hop": {"tool_name": name}, "route": "tool", "count": called.count((to, name))}
        for to, name in dict.fromkeys(called)
        if name and to in outside
    ]
    if recording.reply and turn.answer:
        expect.append({"to": "/", "text": turn.answer})
    step = {"name": turn.text[:60] or "the turn", "script": script, "send": send, "expect": expect}
    if deaths := [row.death for row in recording.rows if row.death and row.target != "/"]:
        step["dead_letters"] = deaths
    return {"isolate": True, "steps": [step]} if len(dumps(step)) <= MAX_BYTES else None


def _reply(recording: Recording, row: Row) -> JsonObject | None:
    for hop, body, _ in recording.emissions(row)[-1:]:
        kept = {key: value for key, value in hop.items() if not key.endswith("_ms")}
        return {"hop": kept, "body": {key: value for key, value in body.items() if key != "meta"}}
    return None
