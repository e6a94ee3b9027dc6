"""colony serve"""

from pathlib import Path
from typing import Any

import click

from colony.cli.access import STATE
from colony.cli.client import DEFAULT_API
from colony.cli.main import main

# The flags of a plain run that mean the same here.
_SHARED = (
    "env", "pass_env", "token_file", "allow_host", "allow_unsandboxed", "log", "log_level",
    "log_filter", "log_stderr", "log_file", "otel",
)  # fmt: skip


@click.command("serve", params=[option for option in main.params if option.name in _SHARED])
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--data",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Where the state goes.  [default: DIRECTORY/{STATE}]",
)
@click.option("--watch", is_flag=True, help="Deploy at each save.")
@click.option(
    "--api", metavar="IP:PORT", default=DEFAULT_API, show_default=True, help="Serve HTTP here."
)
@click.option("--no-auth", is_flag=True, help="Ask for no token.")
def command(directory: Path, data: Path | None, watch: bool, **flags: Any) -> None:
    """Run the project in DIRECTORY, and bring the colony in line with it."""
    from colony.cli.serving import serve

    with main.make_context("colony", [], resilient_parsing=True) as plain:
        flags = plain.params | flags
    raise click.exceptions.Exit(serve(directory, data or directory / STATE, flags, watch=watch))
