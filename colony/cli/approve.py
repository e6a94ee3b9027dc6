"""colony approve"""

from urllib.parse import quote

import click

from colony.cli.client import Client, with_client
from colony.cli.verdicts import show_verdict


@click.command("approve")
@click.argument("held_id", metavar="ID")
@with_client
def command(client: Client, held_id: str) -> None:
    """Start a held call, or apply a held mutation to today's graph.

    ID is from `colony approvals`.
    """
    path = f"/colony/approvals/{quote(held_id, safe='')}"
    document = client.post(path, {"decision": "approve"})
    if "call" in document:
        client.show(document, [f"Approved {held_id}. The call goes ahead."])
    else:
        show_verdict(client, document)
