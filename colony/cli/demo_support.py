"""colony demo: the starter `support` in a real daemon. Every figure and answer comes from there."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import click

from colony.cli.client import Client, Document
from colony.cli.demo_model import ALWAYS_SOURCES, NO_SOURCES, scripted_model
from colony.cli.deploy import bundle_of
from colony.cli.rehearsals import rehearse
from colony.cli.render import counted, whole
from colony.cli.stage import running, starter_folder

QUESTIONS = ("Can I return a helmet?", "What does shipping cost?")
CUSTOMERS = 20
PROMPT = "main/support/prompt.md"
CHECK = "names_its_source"
_PATIENCE_SECONDS = 60


def tell() -> None:
    click.echo("A support agent runs in a real daemon. Its model is scripted, so it needs no key.")
    with scripted_model() as url, starter_folder("support") as project:
        (project / ".env").write_text(f"BASE_URL={url}\nMODEL=scripted\nAPI_KEY=\n")
        with running(project, "serve") as (client, daemon):
            _customers_chat(client)
            _title("2. A refund waits for a person, even through kill -9.")
            _show_turn(client, "cy", "Please refund order B2.")
            _command(f"kill -9 {daemon.pid}; colony serve")
            daemon.kill()
            daemon.wait()
        with running(project, "serve") as (client, _):
            _approve_refund(client)
            _title("3. A bad prompt is caught before a customer meets it.")
            _rehearse(client, project, NO_SOURCES, expected="worse")
            _title("4. A good prompt goes live while customers chat.")
            _rehearse(client, project, ALWAYS_SOURCES, expected="better")
            _deploy_under_traffic(client, project)


def _customers_chat(client: Client) -> None:
    _title("1. Customers chat, and checks.py scores each turn.")
    for name, question in zip(("ann", "bob"), QUESTIONS, strict=True):
        _show_turn(client, name, question)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: _ask(client, *turn), islice(_traffic("early"), CUSTOMERS - 2)))
    for _ in _polls("checks.py did not score every turn"):
        (version,) = client.get("/colony/scores")["versions"]
        if version["checks"].get(CHECK, {}).get("turns") == version["turns"]:
            break
    _say(f"{counted(version['turns'], 'turn')} so far. {CHECK} passes in {_share(version)}.")


def _approve_refund(client: Client) -> None:
    (held,) = client.get("/colony/approvals")["approvals"]
    _command("colony approvals")
    _say(f"still waiting: {whole(held['tool'])} {whole(held['arguments'])}")
    _command(f"colony approve {held['id']}")
    client.post(f"/colony/approvals/{held['id']}", {"decision": "approve"})
    for _ in _polls("the customer was not told of the refund"):
        last = client.get("/colony/conversations/turns", channel=held["channel"])["turns"][-1]
        if last["late"]:
            _say(f"agent: {whole(last['answer'])}")
            return


def _polls(otherwise: str) -> Iterator[None]:
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < give_up_at:
        yield
        time.sleep(0.05)
    raise _failure(otherwise)


def _rehearse(client: Client, project: Path, sentence: str, expected: str) -> None:
    """Try the prompt with one more line. A change that comes out worse is taken back."""
    prompt, before = project / PROMPT, (project / PROMPT).read_text()
    prompt.write_text(f"{before}- {sentence}\n")
    click.secho(f"  {PROMPT}: + {sentence}", dim=True)
    _command("colony rehearse")
    report = rehearse(client, bundle_of(project))
    if report["verdict"] != expected:
        raise _failure(f"the rehearsal came out {report['verdict']}: {report['reason']}")
    example = report["examples"][0]
    _say(whole(example["text"]))
    for side in ("before", "after"):
        _say(f"  {side + ':':7} {whole(example[side]['answer'])}")
    verdict = click.style(expected, fg="red" if expected == "worse" else "green", bold=True)
    _say(f"{verdict}: {whole(report['reason'])}, in {counted(report['turns'], 'recorded turn')}")
    if expected == "worse":
        prompt.write_text(before)


def _deploy_under_traffic(client: Client, project: Path) -> None:
    asked_before = _total(client.get("/colony/scores")["versions"], "turns")
    flowing, deployed = threading.Event(), threading.Event()

    def chat(name: str) -> int:
        asked = left = 0
        for turn in _traffic(name):
            _ask(client, *turn)
            flowing.set()
            asked, left = asked + 1, left + deployed.is_set()
            if left > len(QUESTIONS):
                break
        return asked

    _command("colony deploy")
    with ThreadPoolExecutor() as pool:
        chats = [pool.submit(chat, name) for name in ("dee", "eli", "fay", "gus")]
        try:
            flowing.wait(_PATIENCE_SECONDS)
            done = client.post("/colony/deploy", bundle_of(project))["mutation"]
        finally:
            deployed.set()
        asked = sum(each.result() for each in chats)
    if done["outcome"] != "committed":
        raise _failure(f"the deploy was {done['outcome']}")
    versions = client.get("/colony/scores")["versions"]
    answered, errors = _total(versions, "turns") - asked_before, _total(versions, "errors")
    _say(f"committed. Meanwhile {asked} questions, {answered} answers, {counted(errors, 'error')}.")
    for version in versions:
        _say(f"graph version {version['graph_version']}: {CHECK} passes in {_share(version)}")


def _traffic(name: str) -> Iterator[tuple[str, str]]:
    return ((f"{name}{number}", question) for number, question in enumerate(cycle(QUESTIONS)))


def _ask(client: Client, user: str, text: str) -> str:
    request = {"model": "chat", "user": user, "messages": [{"role": "user", "content": text}]}
    reply = client.post("/chat/v1/chat/completions", request)
    return whole(reply["choices"][0]["message"]["content"])


def _show_turn(client: Client, user: str, text: str) -> None:
    _say(f"{user + ':':6} {text}")
    _say(f"agent: {_ask(client, user, text)}")


def _share(version: Document) -> str:
    return f"{version['checks'][CHECK]['mean']:.0%}"


def _total(versions: list[Document], key: str) -> int:
    return sum(version[key] for version in versions)


def _failure(what: str) -> click.ClickException:
    return click.ClickException(f"{what}\n`colony doctor` checks this host.")


def _title(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _command(text: str) -> None:
    click.secho(f"  $ {text}", fg="cyan")


def _say(text: str) -> None:
    click.echo(f"  {text}")
