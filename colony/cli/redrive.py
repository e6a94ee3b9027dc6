"""colony redrive"""

import click

from colony.cli.client import Client, with_client
from colony.cli.render import counted


@click.command("redrive")
@click.argument("ids", metavar="[ID]...", type=int, nargs=-1)
@click.option("--code", help="Instead of ids: the newest 1,000 with this error code.")
@click.option(
    "--input",
    "from_input",
    is_flag=True,
    help="For a cell's error: give that cell the message that it failed on again.",
)
@with_client
def command(client: Client, ids: tuple[int, ...], code: str | None, from_input: bool) -> None:
    """Send dead letters on from where they died, by today's graph."""
    if bool(ids) == bool(code):
        raise click.UsageError("Give either ids or --code.")
    if code:
        letters = client.get("/colony/dead_letters", error_code=code, limit=1000)["dead_letters"]
        ids = tuple(sorted(e["id"] for e in letters if not from_input or "failure" in e))
    document = client.post("/colony/dead_letters/redrive", {"ids": ids, "input": from_input})
    skipped = [f"skipped {entry['id']}: {entry['reason']}" for entry in document["skipped"]]
    client.show(document, [f"Redrove {counted(document['redriven'], 'dead letter')}.", *skipped])
    if skipped:
        raise click.exceptions.Exit(1)
