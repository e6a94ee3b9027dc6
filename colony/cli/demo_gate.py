"""colony demo --gate: the starter `rewirer` in a real daemon, with short watches."""

import json
from collections.abc import Iterable, Iterator

import click

from colony.cli.approvals import held_lines
from colony.cli.client import Client, Document
from colony.cli.render import brief, turns_of
from colony.cli.send import user_turn
from colony.cli.stage import running, scene, starter_folder
from colony.cli.verdicts import verdict_lines

WATCH_SECONDS = 2
REQUEST = "Ants Build Bridges"
_ENDS = ("success", "inconclusive", "undone", "undo_failed")


def tell() -> None:
    with starter_folder("rewirer") as root:
        settings = json.loads((root / "colony.json").read_text())
        settings["gate"]["watch_seconds"] = WATCH_SECONDS
        (root / "colony.json").write_text(json.dumps(settings))
        with running(root) as (client, _):
            _Story(client).play()


class _Story:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._events = client.events()
        next(self._events)

    def play(self) -> None:
        self._learn("shout", "An agent proposes a new cell for itself. It is new, so it is held.")
        self._learn("whisper", "Each change that proves itself earns trust.", briefly=True)
        self._learn("reverse", "One more takes the agent past 0.30.", briefly=True)
        self._learn("count", "With enough trust, a change commits without a person.")
        (held,) = self._propose("lookup", "A wider sandbox is held at any trust.")
        _print(held_lines(held))
        click.secho(f"$ colony reject {held['id']}", fg="cyan")
        self._client.post(f"/colony/approvals/{held['id']}", {"decision": "reject"})
        self._learn("halve", "This one has a bug. The gate sees it, undoes it and lowers trust.")
        _print(self._use("halve"))
        ledger = self._client.get("/colony/gate", verify=True)["gate"]["ledger"]
        said = f"{ledger['event_count']} events, {ledger['status']}"
        scene("Every step is in a signed ledger.", "GET /colony/gate?verify=true", [said])

    def _learn(self, skill: str, title: str, briefly: bool = False) -> None:
        waiting = self._propose(skill, title)
        for held in waiting:
            _print([] if briefly else held_lines(held))
            click.secho(f"$ colony approve {held['id']}", fg="cyan")
            done = self._client.post(f"/colony/approvals/{held['id']}", {"decision": "approve"})
            _print(verdict_lines(done["mutation"]))
        _print([] if waiting else ["Committed at once."])
        self._client.post("/messages", _request(f"{skill} me"))
        _print(self._use(skill))
        next(e for e in self._events if e["event"] == "gate" and e["step"] in _ENDS)
        gate = self._client.get("/colony/gate")["gate"]
        watch, (agent,) = gate["watches"][0], gate["agents"]
        if watch["status"] == "inconclusive":
            raise click.ClickException(
                f"this machine is too busy for a watch of {WATCH_SECONDS} s ({watch['reason']})"
            )
        undone = " Undone." if watch["undone_by"] else ""
        click.secho(
            f"Watched: {watch['status']}: {watch['reason']}.{undone} Trust: {agent['trust']:.2f}.",
            fg="green" if watch["status"] == "success" else "red",
        )

    def _propose(self, skill: str, title: str) -> list[Document]:
        """Returns what is held afterwards."""
        scene(title, f'colony ask "learn {skill}"', [])
        outcome = self._client.post("/messages", _request(f"learn {skill}"), wait=60)
        if not (said := _answer(outcome)).startswith("I have proposed"):
            raise click.ClickException(f"{said}\n`colony doctor` checks this host.")
        held: list[Document] = self._client.get("/colony/approvals")["approvals"]
        return held

    def _use(self, skill: str) -> Iterator[str]:
        outcome = self._client.post("/messages", _request(f"{skill} {REQUEST}"), wait=60)
        yield click.style(f'$ colony ask "{skill} {REQUEST}"', fg="cyan")
        # Of a traceback, the last line says it all. A marker follows it.
        said = [line for line in _answer(outcome).splitlines() if line and line[:2] != "##"]
        yield brief(said[-1])


def _request(text: str) -> Document:
    return {"target": "/", "body": user_turn(text)}


def _answer(outcome: Document) -> str:
    return str(turns_of(outcome["trace"][-1])[-1]["text"])


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)
