"""A starter running in a temporary folder, for the demos."""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from colony.cli.client import Client, Unreachable
from colony.cli.init import write_starter


@contextmanager
def starter_folder(starter: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="colony-demo-") as folder:
        write_starter(starter, Path(folder))
        yield Path(folder)


@contextmanager
def running(root: Path, verb: str = "--root") -> Iterator[tuple[Client, subprocess.Popen[str]]]:
    """A real daemon on a free loopback port."""
    command = [sys.executable, "-m", "colony", verb, str(root), "--api", "127.0.0.1:0"]
    command += ["--log-filter", "error,colony=info"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as daemon:
        try:
            said = ""
            for line in daemon.stderr or ():
                if found := re.search(r"listening url=(\S+)", line):
                    yield Client(found[1], project=root), daemon
                    return
                said += line
            raise click.ClickException(f"the colony did not start:\n{said}")
        except Unreachable as error:
            daemon.terminate()
            log = daemon.communicate()[1]
            raise Unreachable(
                f"{error.message}\nThe colony's log ends with:\n{log[-3000:]}"
            ) from None
        finally:
            if daemon.returncode is None:
                daemon.terminate()
                daemon.communicate()


def scene(title: str, command: str, lines: Iterable[str]) -> None:
    click.secho(f"\n{title}", bold=True)
    click.secho(f"$ {command}", fg="cyan")
    for line in lines:
        click.echo(line)
