"""colony init"""

import os
import shlex
import shutil
from pathlib import Path

import click

from colony.cli.access import STATE
from colony.cli.default_models import with_models

STARTERS = Path(__file__).with_name("starters")
ENV_EXAMPLE = "env.example"


@click.command("init")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--starter",
    type=click.Choice(sorted(path.parent.name for path in STARTERS.glob("*/README.md"))),
    default="hello",
    show_default=True,
)
@click.option("--schemas", is_flag=True, help="Only write the JSON Schemas, for an editor.")
def command(directory: Path, starter: str, schemas: bool) -> None:
    """Write a starter colony into DIRECTORY. No file is overwritten."""
    from colony.cli.schemas import write_schemas

    if not schemas:
        write_starter(starter, directory)
    try:
        write_schemas(directory)
    except OSError as error:
        raise click.ClickException(f"{directory}: cannot be written: {error.strerror}") from None
    if schemas:
        click.echo(f"Wrote the schemas to {directory / '.schemas'}.")
        return
    click.echo(f"Wrote the {starter} starter. {directory / 'README.md'} says how it works.\n")
    if (STARTERS / starter / ENV_EXAMPLE).exists():
        click.echo(f"  Put your keys in {directory / '.env'}, then:")
    click.echo(f"  colony serve {shlex.quote(str(directory))} --watch")
    talk = "chat" if (STARTERS / starter / "main/chat").is_dir() else 'ask "Hello"'
    click.echo(f"  colony {talk}    # in a second terminal")


def write_starter(starter: str, directory: Path) -> None:
    source = STARTERS / starter
    names = {p.name: ".env" if p.name == ENV_EXAMPLE else p.name for p in source.iterdir()}
    if taken := sorted(name for name in names.values() if os.path.lexists(directory / name)):
        raise click.ClickException(f"{directory} already holds {', '.join(taken)}")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, new_name in names.items():
            if (source / name).is_dir():
                litter = shutil.ignore_patterns("__pycache__")
                shutil.copytree(
                    source / name, directory / new_name, ignore=litter, copy_function=_copy
                )
            else:
                (directory / new_name).touch(mode=0o600 if new_name == ".env" else 0o666)
                _copy(source / name, directory / new_name)
        write_gitignore(directory)
    except OSError as error:
        raise click.ClickException(f"{directory}: cannot be written: {error.strerror}") from None


def _copy(source: str | Path, target: str | Path) -> None:
    Path(target).write_bytes(with_models(Path(source).read_bytes()))


def write_gitignore(directory: Path) -> None:
    """Add what is missing, and keep what is there."""
    path = directory / ".gitignore"
    text = path.read_bytes() if path.exists() else b""
    have = {line.strip() for line in text.splitlines()}
    missing = [name for name in (".env", f"{STATE}/", "__pycache__/") if name.encode() not in have]
    if missing:
        gap = b"\n" if text and not text.endswith(b"\n") else b""
        path.write_bytes(text + gap + "".join(f"{name}\n" for name in missing).encode())
