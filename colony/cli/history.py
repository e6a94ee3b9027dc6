"""colony history"""

import json

import click

from colony.cli.client import Client, Document, with_client
from colony.cli.render import brief, counted, table, when


@click.command("history")
@click.option("--limit", default=20, show_default=True, help="How many of the newest.")
@with_client
def command(client: Client, limit: int) -> None:
    """List mutations, oldest first."""
    document = client.get("/colony/mutations", newest=True, limit=limit)
    rows = [
        (
            entry["id"],
            when(entry["created_at"]),
            "undone" if entry["undone_by"] else entry["status"],
            brief(entry["scope"]),
            brief(_summary(entry)),
        )
        for entry in document["mutations"]
    ]
    client.show(document, table(rows, "No mutation yet."))


def _summary(entry: Document) -> str:
    match json.loads(entry["payload_json"]):
        case {"diff": dict(diff)}:
            what = ", ".join(f"{len(v)} {name}" for name, v in diff.items() if isinstance(v, list))
        case {"manifest": list(entries)}:
            what = f"manifest of {counted(len(entries), 'mutation')}"
        case {"deploy": dict(deploy)}:
            commit, dirty, _ = str(deploy.get("commit") or "").partition("-dirty")
            what = f"deploy {commit[:12]}{dirty}".rstrip()
        case {"undo": target} | {"prune": target}:
            what = f"{entry['kind']} {target}"
        case _:
            what = ""
    notes = [entry["author"] and f"by {entry['author']}", entry["error_code"]]
    return " ".join([what, *(f"({note})" for note in notes if note)])
