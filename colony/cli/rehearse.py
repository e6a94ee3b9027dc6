"""colony rehearse"""

from pathlib import Path

import click

from colony.cli.client import Client, with_client
from colony.cli.deploy import bundle_of
from colony.cli.documents import read_document
from colony.cli.rehearsals import rehearse, report_lines, save_scenarios


@click.command("rehearse")
@click.argument("change", metavar="DIR|FILE", default=".")
@click.option(
    "--last", metavar="N", type=click.IntRange(1), help="Play the last N turns.  [default: 200]"
)
@click.option(
    "--max-model-calls",
    metavar="N",
    type=click.IntRange(0),
    help="The cap on real model calls.  [default: 10 for each turn]",
)
@click.option(
    "--show",
    metavar="N",
    type=click.IntRange(0, 20),
    default=5,
    show_default=True,
    help="How many turns to show, worst first.",
)
@click.option(
    "--save",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each turn that is shown there, as a scenario for `colony test`.",
)
@with_client
def command(
    client: Client,
    change: str,
    last: int | None,
    max_model_calls: int | None,
    show: int,
    save: Path | None,
) -> None:
    """Play recorded turns through a project, or the mutation in FILE, on a copy of the colony.

    Nothing changes, and nothing acts on the world. Exits 1 if the verdict is `worse`.
    """
    is_project = Path(change).is_dir()
    body = bundle_of(Path(change)) if is_project else read_document(change)
    report = rehearse(client, body, last=last, max_model_calls=max_model_calls)
    client.show(report, report_lines(report, show))
    if save:
        save_scenarios(report["examples"][:show], save, Path(change if is_project else "."))
    if report["verdict"] == "worse":
        raise click.exceptions.Exit(1)
