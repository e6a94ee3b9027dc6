"""colony deploy"""

from pathlib import Path

import click

from colony.cli.client import Client, Document, with_client
from colony.cli.rehearsals import rehearse, report_lines
from colony.cli.render import printable
from colony.cli.verdicts import show_verdict

EXIT_DIFFERS = 4


@click.command("deploy")
@click.argument("project", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--plan", is_flag=True, help=f"Only show it. Exits {EXIT_DIFFERS} if anything differs."
)
@click.option("--prune", is_flag=True, help="Also take back what others have changed.")
@click.option(
    "--rehearse", "rehearsing", is_flag=True, help="Rehearse it first, and stop if it is `worse`."
)
@with_client
def command(client: Client, project: Path, plan: bool, prune: bool, rehearsing: bool) -> None:
    """Bring the running colony in line with PROJECT, in one mutation. `.env` is never sent.

    Exits 1 if it is rejected or rehearses `worse`, and 3 if it is held.
    """
    client.patience = None  # A cell may have packages to install.
    body = bundle_of(project) | {"plan": plan, "prune": prune}
    if rehearsing:
        report = rehearse(client, body)
        if report["verdict"] == "worse" or not client.as_json:
            client.show(report, report_lines(report, examples=3))
        if report["verdict"] == "worse":
            raise click.ClickException("nothing was deployed")
    answer = client.post("/colony/deploy", body, replay=200 if plan else None)
    show_verdict(client, answer)
    if plan and (answer["plan"]["deploy"]["commits"] or answer["plan"]["deploy"]["drift"]):
        raise click.exceptions.Exit(EXIT_DIFFERS)


def bundle_of(project: Path) -> Document:
    """The project as the body of a request."""
    from colony.storage.problems import Problems
    from colony.storage.project import read_project

    try:
        return read_project(project).to_json()
    except Problems as error:
        raise click.ClickException(printable(str(error))) from None
