"""colony apply"""

import click

from colony.cli.client import Client, with_client
from colony.cli.documents import read_document
from colony.cli.verdicts import show_verdict


@click.command("apply")
@click.argument("file")
@click.option(
    "--if-graph-version", metavar="N", type=int, help="Refuse if the graph has changed since."
)
@with_client
def command(client: Client, file: str, if_graph_version: int | None) -> None:
    """Commit the mutation or manifest in FILE. Exits 1 if it is rejected, 3 if it is held."""
    client.patience = None  # The gate may rehearse it.
    document = read_document(file)
    if if_graph_version is not None:
        document["if_graph_version"] = if_graph_version
    show_verdict(client, client.post("/colony/mutations", document))
