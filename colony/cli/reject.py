"""colony reject"""

from urllib.parse import quote

import click

from colony.cli.client import Client, with_client
from colony.cli.verdicts import show_verdict


@click.command("reject")
@click.argument("held_id", metavar="ID")
@click.option("--reason", default="", help="What to tell the agent.")
@with_client
def command(client: Client, held_id: str, reason: str) -> None:
    """Turn down a held call or mutation. ID is from `colony approvals`."""
    path = f"/colony/approvals/{quote(held_id, safe='')}"
    document = client.post(path, {"decision": "reject", "reason": reason})
    if "call" in document:
        client.show(document, [f"Turned down {held_id}. The call will not run."])
    elif document["mutation"]["error_code"] == "gate_rejected":
        client.show(document, [f"Turned down {held_id}. Nothing has changed."])
    else:
        show_verdict(client, document)
