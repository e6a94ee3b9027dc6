"""colony approvals"""

import json
from collections.abc import Iterator

import click

from colony.cli.client import Client, Document, with_client
from colony.cli.rehearsals import report_lines
from colony.cli.render import brief, printable, when, whole
from colony.cli.verdicts import verdict_lines


@click.command("approvals")
@click.option(
    "--full", is_flag=True, help="Also print each mutation as sent, and all its rehearsed turns."
)
@with_client
def command(client: Client, full: bool) -> None:
    """List the calls and mutations that wait for a person, with what each would do."""
    document = client.get("/colony/approvals")
    lines, hint = list[str](), ""
    for held in document["approvals"]:
        if held.get("kind") == "call":
            lines += (*_call_lines(held), "")
        else:
            lines += (*held_lines(held, full), "")
            hint = "" if full else "Read the scripts and params with --full. "
    last = f"{hint}Decide with `colony approve ID` or `colony reject ID`."
    client.show(document, [*lines, last] if lines else ["No mutation is held. No call waits."])


def _call_lines(held: Document) -> Iterator[str]:
    """The arguments are never cut short, since they are what a person approves."""
    what = f"call of {whole(held['tool'])}" if held.get("tool") else "message"
    head = f"{click.style(held['id'], bold=True)}  {when(held['created_at'])}"
    yield f"{head}  {what} at {whole(held['path'])}"
    for key, name in (("channel", "conversation"), ("user_id", "person"), ("trace_id", "trace")):
        if held.get(key):
            yield f"  {name}: {whole(held[key])}"
    yield from _document_lines(held["arguments"])


def _document_lines(document: object) -> Iterator[str]:
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return (f"  {printable(line)}" for line in text.split("\n"))


def held_lines(held: Document, full: bool = False) -> Iterator[str]:
    gate = held["gate"]
    agent = f"{whole(held['agent'])} (trust {gate['trust']:.2f}, {gate['role']})"
    yield f"{click.style(held['id'], bold=True)}  {when(held['created_at'])}  by {agent}"
    for key in ("rationale", "expected_outcome", "evidence"):
        if held[key]:
            yield f"  {key.replace('_', ' ')}: {brief(held[key], 300)}"
    yield click.style(f"  held because: {whole(gate['reason'])}", fg="yellow")
    yield from (f"  {line}" for line in verdict_lines(held["plan"]))
    if report := held.get("rehearsal"):
        yield f"  Rehearsed on graph version {report['graph_version']}:"
        shown = len(report["examples"]) if full else 1
        yield from (f"    {line}".rstrip() for line in report_lines(report, shown))
    if full:
        yield from _document_lines(held["mutation"])
