"""colony ledger"""

import time

import click

from colony.cli.client import Client, with_client
from colony.cli.render import brief, table


@click.command("ledger")
@click.option(
    "--group-by",
    metavar="KEY",
    default="model",
    show_default=True,
    help="model, trace_id, path, error_code, or context.KEY, such as context.user_id.",
)
@click.option(
    "--hours",
    type=click.FloatRange(0, 1_000_000, min_open=True),
    default=24,
    show_default=True,
    help="How far back to count.",
)
@with_client
def command(client: Client, group_by: str, hours: float) -> None:
    """Show model calls, tokens and cost, the dearest first."""
    since = int(time.time() - hours * 3600)
    document = client.get("/colony/ledger", group_by=group_by, since=since, scan_budget=200_000)
    ledger = document["ledger"]
    if "unavailable" in ledger:
        raise click.ClickException(f"{ledger['unavailable']}; try fewer --hours")
    groups = ledger["messages"].get(f"by_{group_by}", {})
    rows = [
        (
            brief(name or "(none)"),
            *(str(used[key]) for key in ("calls", "tokens_prompt", "tokens_completion")),
            f"{used['cost']:.6f}",
        )
        for name, used in sorted(groups.items(), key=lambda g: (-g[1]["cost"], -g[1]["calls"]))
    ]
    head = [(group_by, "calls", "tokens in", "tokens out", "cost")] if rows else []
    client.show(document, table([*head, *rows], f"Nothing to count in the last {hours:g} hours."))
    if ledger["scan_truncated"]:
        click.echo(
            "Only the oldest messages of that time are counted; try fewer --hours.", err=True
        )
