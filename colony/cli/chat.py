"""colony chat"""

from urllib.parse import quote

import click

from colony.cli.client import Client, Unreachable, with_client


@click.command("chat")
@click.option("--mount", help="Which chat cell.  [default: the only one]")
@click.option("--conversation", metavar="ID", help="Go on with this conversation.")
@click.option("--user", metavar="NAME", default="terminal", show_default=True, help="Who you are.")
@with_client
def command(client: Client, mount: str | None, conversation: str | None, user: str) -> None:
    """Talk to the agent behind a chat cell, a line for each turn, until Ctrl-D.

    If the cell has keys, put one in COLONY_CHAT_KEY. Exits 1 if the last turn failed.
    """
    if client.as_json:
        raise click.UsageError("chat prints text. For JSON, use: colony ask --json")
    from colony.cli.chat_session import converse

    api = client.api if "://" in client.api else f"http://{client.api}"
    url = f"{api.rstrip('/')}/{quote(mount or _only_mount(client), safe='')}/"
    if not converse(url, conversation, user):
        raise click.exceptions.Exit(1)


def _only_mount(client: Client) -> str:
    try:
        surfaces = client.get("/colony/surfaces")["surfaces"]
    except Unreachable:
        raise
    except click.ClickException:
        return "chat"  # Whoever holds only a chat's key may not list the mounts.
    match [surface["mount"] for surface in surfaces if surface["kind"] == "chat"]:
        case [str(mount)]:
            return mount
        case []:
            raise click.ClickException("no chat cell is running. Add one, or use: colony ask TEXT")
        case several:
            raise click.ClickException(f"name a chat with --mount: {', '.join(several)}")
