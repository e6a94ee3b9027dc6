"""colony doctor"""

import json
import platform
import resource
from collections.abc import Iterator
from pathlib import Path

import click

from colony.cli.render import printable, table

Finding = tuple[str, str, str]

_COLOURS = {"ok": "green", "warn": "yellow", "error": "red"}  # from good to bad
_FEW_DESCRIPTORS = 1024


@click.command("doctor")
@click.argument("root", type=click.Path(path_type=Path), required=False)
@click.option(
    "--env",
    type=click.Path(path_type=Path),
    help="Variables for ${NAME} tokens.  [default: ROOT/.env]",
)
@click.option("--pass-env", metavar="NAME", multiple=True, help="Admit a variable of the process.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--colony", "kernel_only", is_flag=True, help="Check only the gate's kernel.")
@click.option("--all", "everything", is_flag=True, help="Check everything, as is the default.")
def command(
    root: Path | None,
    env: Path | None,
    pass_env: tuple[str, ...],
    as_json: bool,
    kernel_only: bool,
    everything: bool,
) -> None:
    """Check that this host and this installation can run a colony. Exits 1 on an error.

    The cells of the colony in ROOT, or in this folder, also ask the services that they depend on.
    """
    parts = [_host, _cell_types, _sandbox] if everything or not kernel_only else []
    findings = [finding for part in (*parts, _kernel) for finding in part()]
    if parts:
        findings += _cells(root, env, pass_env)
    worst = max((status for status, _, _ in findings), key=list(_COLOURS).index)
    if as_json:
        checks = [dict(zip(("status", "name", "message"), f, strict=True)) for f in findings]
        click.echo(json.dumps({"status": worst, "checks": checks}, indent=2))
    else:
        rows = [(click.style(status, fg=_COLOURS[status]), *rest) for status, *rest in findings]
        click.echo("\n".join(table(rows, "")))
    if worst == "error":
        raise click.exceptions.Exit(1)


def _host() -> Iterator[Finding]:
    import apsw

    linux = platform.system() == "Linux"
    system = f"{platform.system()} {platform.release()}, Python {platform.python_version()}"
    yield "ok" if linux else "error", "system", system + ("" if linux else "; Colony needs Linux")
    searchable = "ENABLE_FTS5" in apsw.compile_options
    sqlite = f"{apsw.sqlite_lib_version()}, {'with' if searchable else 'without'} full-text search"
    yield "ok" if searchable else "error", "sqlite", sqlite
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    yield "warn" if 0 <= limit < _FEW_DESCRIPTORS else "ok", "descriptors", f"at most {limit}"


def _cell_types() -> Iterator[Finding]:
    from colony.runtime.core.cell_types import CellTypes

    types, loaded = CellTypes(), []
    for name in types:
        try:
            types[name]
        except Exception as error:
            yield "error", f"cell type {name}", f"does not load: {error!r}"
        else:
            loaded.append(name)
    yield "ok" if loaded else "error", "cell types", ", ".join(loaded) or "none is installed"


def _sandbox() -> Iterator[Finding]:
    import trio

    from colony.process.sandbox.probe import probe

    for found in trio.run(probe):
        yield "ok" if found.verdict == "yes" else "warn", f"sandbox {found.part}", found.reason


def _cells(root: Path | None, env: Path | None, pass_env: tuple[str, ...]) -> Iterator[Finding]:
    import trio

    from colony.runtime.admin.diagnosis import diagnose
    from colony.runtime.core.cell_types import CellTypes
    from colony.runtime.core.options import Options
    from colony.runtime.disk.boot import BootError, check, find_layout

    options = Options(root or Path(), env=env, pass_env=pass_env)
    if root is None:
        try:
            find_layout(options)
        except BootError:
            return
    if (topology := (report := check(options)).topology) is None:
        cause = printable(str((report.errors or report.warnings)[0]))
        yield "error" if root else "warn", "cells", f"not checked: {cause}"
        return
    for address, finding in trio.run(diagnose, topology, CellTypes()):
        yield finding.status, address, printable(finding.text)


def _kernel() -> Iterator[Finding]:
    from colony.kernel.doctor import check_kernel

    return ((check.status, check.name, check.message) for check in check_kernel())
