"""colony ask"""

import json
import time
import uuid
from collections.abc import Iterable

import click

from colony.cli.client import Client, Document, Unreachable, with_client
from colony.cli.render import death, hop_of, printable, turns_of
from colony.cli.send import user_turn
from colony.cli.trace import pause_lines

POLL_SECONDS = 0.5
EXIT_TIMEOUT = 2
# After this long without a reply, it is worth a look at the graph to say why.
SLOW_SECONDS = 2
USER_ID = "ask:operator"


@click.command("ask")
@click.argument("text")
@click.option("--target", help="Where the turn goes.  [default: /, or the colony's agent]")
@click.option("--channel", help="Name a conversation, to go on with it later.")
@click.option("--timeout", metavar="SECS", default=120.0, show_default=True)
@with_client
def command(
    client: Client, text: str, target: str | None, channel: str | None, timeout: float
) -> None:
    """Post TEXT as a user's turn, and print the reply on the lane `answer` or `error`.

    Exits 0 on an answer, 1 on an error and 2 on a timeout.
    """
    key = str(uuid.uuid4())
    context = {"channel": channel or f"ask-{key}"}
    message: Document = {"target": target or "/", "body": user_turn(text), "headers": context}
    if agent := _agent(client, target):
        message |= {"target": agent, "call": True, "headers": context | {"user_id": USER_ID}}
    row = _Question(client, message, key).reply(time.monotonic() + timeout)
    if row["body_kind"] == "blob":
        row = client.get("/colony/messages", id=row["id"], resolve_blob=True)["messages"][0]
    hop = hop_of(row)
    said = [turn["text"] for turn in turns_of(row)[:1] if isinstance(turn.get("text"), str)]
    client.show(row, map(printable, said or [hop.get("error_code", "(no text)")]))
    if hop["route"] == "error":
        click.echo(f"See where it failed: colony trace {row['trace_id']}", err=True)
    if hop["route"] == "error" or "round_capped" in hop or "degraded" in hop:
        raise click.exceptions.Exit(1)


def _agent(client: Client, target: str | None) -> str | None:
    """The agent to call: the target, or the one in front if no edge leads from `/` inwards."""
    path = target and f"/{target.removeprefix('./').strip('/')}"
    found = client.get("/colony/registry", type="agent", active=True, path=path, limit=1000)
    agents = {cell["path"] for cell in found["registry"]}
    if agents and target:
        return path
    if not (agents or target):
        return None
    edges = client.get("/colony/graph")["graph"]["edges"]
    if target:  # A hive that only calls inwards, as one around an agent does, is called too.
        inward = [e for e in edges if e["from"] == path and e["to"].startswith(f"{path}/")]
        return path if inward and all(edge.get("call") for edge in inward) else None
    if any(edge["from"] == "/" for edge in edges):
        return None
    calls = [edge for edge in edges if edge.get("call") and edge["to"] in agents]
    called = {edge["to"] for edge in calls}
    doors = [edge for edge in calls if edge["from"] not in agents]
    outer = [edge for edge in doors if not edge["to"].startswith(f"{edge['from']}/")]
    in_front = {edge["to"] for edge in outer} or agents - called or {e["to"] for e in doors}
    if len(in_front) != 1:
        names = ", ".join(sorted(in_front or agents))
        raise click.UsageError(f"Name one of the agents with --target: {names}")
    return str(in_front.pop())


class _Question:
    """Repeating the post under one key waits for the trace, and is safe across a restart."""

    def __init__(self, client: Client, message: Document, key: str) -> None:
        self._client = client
        self._message = message
        self._key = key
        self._told: set[int] = set()

    def reply(self, deadline: float) -> Document:
        outcome, slow_at = self._post(), time.monotonic() + SLOW_SECONDS
        while (row := self._final(outcome)) is None and time.monotonic() < deadline:
            try:
                if outcome["status"] == "settled":
                    if row := self._from_a_later_trace(outcome):
                        break
                    time.sleep(POLL_SECONDS)
                elif time.monotonic() > slow_at:
                    slow_at = deadline
                    for line in pause_lines(self._client, outcome["trace"]):
                        click.echo(f"note: {line}", err=True)
                outcome = self._post()
            except Unreachable:
                time.sleep(POLL_SECONDS)
        # Within a call, any other reply is a sub-agent's.
        if row := row or (None if "call" in self._message else _last_reply(outcome["trace"])):
            return row
        click.echo(f"No answer in time. See: colony trace {outcome['message_id']}", err=True)
        raise click.exceptions.Exit(EXIT_TIMEOUT)

    def _post(self) -> Document:
        return self._client.post("/messages", self._message, key=self._key, wait=POLL_SECONDS)

    def _final(self, outcome: Document) -> Document | None:
        """Hives inside answer each other too, so only the last reply of a trace is the user's."""
        rows = outcome["trace"]
        is_call = "call" in self._message
        back_out = [r for r in rows[1:] if r["to_path"] == ("/" if is_call else rows[0]["to_path"])]
        if row := _last_reply(rows if outcome["status"] == "settled" and not is_call else back_out):
            return row
        for letter in outcome["dead_letters"]:
            if letter["message_id"] == outcome["message_id"]:
                raise click.ClickException(f"the turn was not delivered: {death(letter)}")
            if letter["id"] not in self._told:
                self._told.add(letter["id"])
                click.echo(f"note: dead letter {letter['id']}: {death(letter)}", err=True)
        return None

    def _from_a_later_trace(self, outcome: Document) -> Document | None:
        """A timer may end a round whose tool stays silent. Its reply has the same channel."""
        channel, first = self._message["headers"]["channel"], outcome["message_id"]
        recent = self._client.get("/colony/trace", newest=True, limit=200)["trace"]
        return _last_reply(
            row
            for row in recent
            if row["trace_id"] > first
            and json.loads(row["headers_json"])["context"].get("channel") == channel
        )


def _last_reply(rows: Iterable[Document]) -> Document | None:
    replies = [
        row
        for row in rows
        if (hop := hop_of(row)).get("route") in ("answer", "error") and "interim" not in hop
    ]
    return max(replies, key=lambda row: row["id"], default=None)
