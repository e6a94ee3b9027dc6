"""colony check"""

import json
from pathlib import Path

import click

from colony.cli.render import counted, printable
from colony.model.lines import line_of
from colony.storage.problems import Problem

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
            f"{kind}s": [p.to_json() | {"line": _line(root, p)} for p in problems]
            for kind, problems in found.items()
        }
        click.echo(json.dumps(listed, indent=2))
    else:
        for kind, problems in found.items():
            for problem in problems:
                line = f" (line {number})" if (number := _line(root, problem)) else ""
                click.echo(f"{kind}: {printable(str(problem))}{line}")
        click.echo(", ".join(counted(len(problems), kind) for kind, problems in found.items()))
    if report.errors or (strict and report.warnings):
        raise click.exceptions.Exit(1)


def _line(root: Path, problem: Problem) -> int | None:
    try:
        is_json = problem.key and problem.file.endswith(".json")
        return line_of((root / problem.file).read_bytes(), problem.key) if is_json else None
    except OSError:
        return None
