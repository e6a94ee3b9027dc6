"""colony dead-letters"""

import click

from colony.cli.client import Client, with_client
from colony.cli.render import brief, death, dim, table, when


@click.command("dead-letters")
@click.option("--code", help="Only those with this error code.")
@click.option("--limit", default=20, show_default=True, help="How many of the newest.")
@with_client
def command(client: Client, code: str | None, limit: int) -> None:
    """List the messages that died. `colony explain --dead-letter ID` says why no edge fired."""
    document = client.get("/colony/dead_letters", error_code=code, limit=limit)
    rows = [
        (str(letter["id"]), when(letter["created_at"]), dim(letter["trace_id"]), death(letter))
        for letter in reversed(document["dead_letters"])
    ]
    hints = [
        f"{letter['id']} holds the error {brief(failure['error_code'])} "
        f"of {brief(failure['path'])}."
        f" To run its input again: colony redrive --input {letter['id']}"
        for letter in reversed(document["dead_letters"])
        if (failure := letter.get("failure"))
    ]
    client.show(document, [*table(rows, "No dead letters."), *hints])
