"""The modes of `colony` that start no cell. Each returns the exit code."""

import click
import trio

from colony.cli import vault as vault_modes
from colony.cli.flags import Flags
from colony.process.sandbox.probe import probe
from colony.runtime.disk import boot
from colony.runtime.disk.env_report import env_report
from colony.storage.database import open_database
from colony.storage.lease import lease


def sandbox_probe(flags: Flags) -> int:
    for finding in trio.run(probe):
        click.echo(str(finding))
    return 0


def validate(flags: Flags) -> int:
    layout = boot.find_layout(flags.options)
    with lease(layout.root):
        report = boot.check(flags.options)
        if not layout.database.exists():
            open_database(layout.database).close()
    errors, warnings = report.faults, report.dangling + report.warnings
    if flags.validate_strict:
        errors, warnings = errors + warnings, ()
    for label, problems in (("error", errors), ("warning", warnings)):
        for problem in problems:
            click.echo(f"{label}: {problem}", err=True)
    counts = f"{len(errors)} error(s), {len(warnings)} warning(s)"
    click.echo(f"{layout.root} is {'not valid' if errors else 'valid'}: {counts}", err=True)
    for finding in trio.run(probe):
        click.echo(f"sandbox {finding}", err=True)
    return 1 if errors else 0


def report_env(flags: Flags) -> int:
    report = env_report(flags.options)
    for name in report.unused:
        click.echo(f"unused   {name}")
    for name, cells in report.missing.items():
        click.echo(f"missing  {name}  {', '.join(cells)}")
    if not (report.unused or report.missing):
        click.echo("Every variable is read, and every token has its variable.")
    return 0


def vault_flag(flags: Flags) -> str | None:
    """The one vault mode that is asked for, if any."""
    modes = {
        "--vault-add": flags.vault_add is not None,
        "--vault-status": flags.vault_status,
        "--vault-revoke": flags.vault_revoke is not None,
    }
    asked = [name for name, given in modes.items() if given]
    if len(asked) > 1:
        raise click.UsageError(f"{' and '.join(asked)} exclude each other.")
    if asked and flags.vault is None:
        raise click.UsageError(f"{asked[0]} needs --vault CELL_PATH.")
    if flags.vault is not None and not asked:
        raise click.UsageError(f"--vault needs one of {', '.join(modes)}.")
    return asked[0] if asked else None


def vault(flags: Flags) -> int:
    return vault_modes.run(flags)
