"""colony export"""

from collections.abc import Mapping
from pathlib import Path

import click

from colony.cli.client import Client, with_client
from colony.cli.render import counted, printable, whole


@click.command("export")
@click.argument("project", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--force", is_flag=True, help="Also overwrite edits that were never deployed.")
@with_client
def command(client: Client, project: Path, force: bool) -> None:
    """Write the live graph into PROJECT, without data or secrets. Unchanged files stay."""
    from colony.cli.init import write_gitignore
    from colony.model.bundle import Bundle, sha256
    from colony.model.faults import Faults
    from colony.storage.problems import Problems
    from colony.storage.project import read_files, write_files

    if (project / "colony.db").exists():
        raise click.ClickException(f"{project} is a root, with data. Export into another folder.")
    answer = client.get("/colony/export")
    try:
        standing = read_files(project)
        changes = _changes(standing, Bundle.from_json({"files": answer["files"]}).files)
        deployed = answer["deployed"]
        edited = [n for n in changes if n in standing and sha256(standing[n]) != deployed.get(n)]
        if edited and not force:
            names = "".join(f"\n  {whole(name)}" for name in edited[:20])
            raise click.ClickException(
                f"{counted(len(edited), 'file')} here would be replaced or deleted, and the colony "
                f"has never seen them as they are:{names}\nDeploy them first, or commit them and "
                "pass --force. Nothing was written."
            )
        project.mkdir(parents=True, exist_ok=True)
        write_files(project, changes)
        if not standing:
            write_gitignore(project)
    except (Problems, Faults) as error:
        raise click.ClickException(printable(str(error))) from None
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}") from None
    written = [name for name, content in changes.items() if content is not None]
    deleted = [name for name, content in changes.items() if content is None]
    lines = [f"  {'~' if name in standing else '+'} {whole(name)}" for name in written]
    lines += [f"  - {whole(name)}" for name in deleted]
    lines.append(f"Exported to {project}: {counted(len(changes), 'file')} changed.")
    lines += [f"note: {whole(note)}" for note in answer["notes"]]
    client.show({"written": written, "deleted": deleted, "notes": answer["notes"]}, lines)


def _changes(standing: Mapping[str, bytes], wanted: Mapping[str, bytes]) -> dict[str, bytes | None]:
    names = sorted({*standing, *wanted})
    return {name: wanted.get(name) for name in names if standing.get(name) != wanted.get(name)}
