"""colony demo"""

import os
import shutil
import sys

import click


@click.command("demo")
@click.option("--gate", is_flag=True, help="Show agents that rewire their colony through the gate.")
def command(gate: bool) -> None:
    """Run a support agent in a temporary folder, kill it, and change its prompt under traffic."""
    from colony.cli import demo_gate, demo_support

    (demo_gate if gate else demo_support).tell()
    installed, here = shutil.which("colony"), shutil.which(sys.argv[0])
    colony = os.path.relpath(here) if here and not installed else "colony"
    click.secho("\nTry it yourself", bold=True)
    if gate:
        click.echo(f"  {colony} init my-colony --starter rewirer")
    else:
        click.echo(f"  {colony} init shop --starter support    # then choose a model in shop/.env")
        click.echo(f"  {colony} serve shop")
