"""colony check"""

import json
from pathlib import Path

import click

from colony.cli.render import counted, printable

_PATH = click.Path(path_type=Path)


@click.command("check")
@click.argument("root", type=_PATH, default=".")
@click.option("--env", type=_PATH, help="Variables for ${NAME} tokens.  [default: ROOT/.env]")
@click.option("--pass-env", metavar="NAME", multiple=True, help="Admit a variable of the process.")
@click.option("--templates", type=_PATH, help="The template library.  [default: ROOT/templates]")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    root: Path,
    env: Path | None,
    pass_env: tuple[str, ...],
    templates: Path | None,
    strict: bool,
    as_json: bool,
) -> None:
    """List all that would stop the colony in ROOT from booting. Nothing is written."""
    from colony.runtime.core.options import Options
    from colony.runtime.disk.boot import check

    report = check(Options(root, env=env, pass_env=pass_env, templates=templates))
    found = {"error": report.errors, "warning": report.warnings}
    if as_json:
        listed = {
            f"{kind}s": [p.to_json() | {"line": _line(root, p.file, p.key)} for p in problems]
            for kind, problems in found.items()
        }
        click.echo(json.dumps(listed, indent=2))
    else:
        for kind, problems in found.items():
            for problem in problems:
                line = (
                    f" (line {number})"
                    if (number := _line(root, problem.file, problem.key))
                    else ""
                )
                click.echo(f"{kind}: {printable(str(problem))}{line}")
        click.echo(", ".join(counted(len(problems), kind) for kind, problems in found.items()))
    if report.errors or (strict and report.warnings):
        raise click.exceptions.Exit(1)


def _line(root: Path, file: str, key: str) -> int | None:
    from colony.model.lines import line_of

    try:
        return line_of((root / file).read_bytes(), key) if key and file.endswith(".json") else None
    except OSError:
        return None
