"""The `--vault*` modes: the terminal's side of them. The `vault` type does the work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from getpass import getpass
from pathlib import Path
from typing import Any, Protocol

import apsw
import click

from colony.cell import CellError, Invalid
from colony.cell.db import BUSY_SECONDS, connect
from colony.cli.flags import Flags, as_path
from colony.model.address import ROOT
from colony.model.faults import Faults
from colony.model.substitution import substitute
from colony.model.template import CONFIG
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.disk.boot import find_layout
from colony.storage.env import read_env
from colony.storage.layout import Layout
from colony.storage.lease import LeaseError, lease
from colony.storage.problems import Problems, in_file
from colony.storage.tree import read_document

MAX_SECRET_BYTES = 1024 * 1024


class Commands(Protocol):
    """What the type's `command_line(connection, params)` returns."""

    def status(self) -> dict[str, int]: ...

    def revoke(self, name: str) -> int: ...

    def add(
        self,
        name: str,
        secret: bytes,
        key_source: str,
        key_file: Path | None,
        ask: Callable[[bool], bytes],
    ) -> int: ...


def run(flags: Flags) -> int:
    layout = find_layout(flags.options)
    if flags.vault_add is not None:
        name = _checked("--vault-add", flags.vault_add)
        with _stopped(layout), _opened(layout, flags) as vault:
            source, file = flags.vault_key_source, as_path(flags.vault_key_file)
            version = vault.add(name, _read_secret(name), source, file, _ask_passphrase)
        click.echo(f"stored {name} as version {version}")
    elif flags.vault_revoke is not None:
        name = _checked("--vault-revoke", flags.vault_revoke)
        with _opened(layout, flags) as vault:
            click.echo(f"revoked {vault.revoke(name)} version(s) of {name}")
    else:
        with _opened(layout, flags) as vault:
            active = vault.status()
        for name, version in active.items():
            click.echo(f"{name}\tversion {version}")
        if not active:
            click.echo("The vault holds no active secret.", err=True)
    return 0


def _checked(flag: str, name: str) -> str:
    if not name or name.encode(errors="replace").decode() != name:
        raise click.UsageError(f"{flag} needs a name, in UTF-8.")
    return name


@contextmanager
def _stopped(layout: Layout) -> Iterator[None]:
    """A running vault that is still empty may hold a key from another passphrase."""
    try:
        with lease(layout.root):
            yield
    except LeaseError as error:
        way_out = "--vault-add needs a stopped colony; a running vault takes the op 'put'"
        raise click.ClickException(f"{error}. {way_out}.") from None


@contextmanager
def _opened(layout: Layout, flags: Flags) -> Iterator[Commands]:
    directory = _directory(layout, flags.vault or "")
    file = layout.shown(directory / CONFIG)
    kind: Any = CellTypes()["vault"]
    try:
        config = read_document(directory / CONFIG, file)
        if not (isinstance(cell := config.get("cell"), dict) and cell.get("type") == "vault"):
            raise click.ClickException(f"{file}: cell.type is not 'vault'")
        env = read_env(layout, flags.pass_env)
        params = kind.parse(substitute(config.get("params", {}), env=env, pointer="/params"))
        with closing(connect(kind, params, directory, durable=True)) as connection:
            connection.set_busy_timeout(int(BUSY_SECONDS * 1000))
            yield kind.command_line(connection, params)
    except Faults as error:
        raise click.ClickException(str(Problems(in_file(file, error.violations)))) from None
    except Invalid as error:
        raise click.ClickException(f"{file}: {error.under('params')}") from None
    except (CellError, Problems) as error:
        raise click.ClickException(str(error)) from None
    except (apsw.Error, OSError) as error:
        raise click.ClickException(f"{layout.shown(directory / 'cell.db')}: {error}") from None


def _directory(layout: Layout, path: str) -> Path:
    """`path` is the cell's address, or its folder as seen from the root."""
    address = ROOT.resolve(path)
    for directory in (layout.directory(address), layout.root / address[1:]):
        if directory.is_relative_to(layout.main) and os.path.exists(directory / CONFIG):
            return directory
    raise click.ClickException(f"no cell at {address}: {layout.config_name(address)} is missing")


def _read_secret(name: str) -> bytes:
    if sys.stdin.isatty():
        return _prompt(f"Secret for {name}: ")
    secret = sys.stdin.buffer.read(MAX_SECRET_BYTES + 1)
    if len(secret) > MAX_SECRET_BYTES:
        raise click.ClickException(f"a secret may have {MAX_SECRET_BYTES} bytes")
    return secret


def _ask_passphrase(first: bool) -> bytes:
    try:
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))
    except OSError:  # getpass would turn to stdin, which held the secret.
        problem = "there is no terminal to ask for the passphrase; use --vault-key-file"
        raise click.ClickException(problem) from None
    if not (passphrase := _prompt("New vault passphrase: " if first else "Vault passphrase: ")):
        raise click.ClickException("the passphrase is empty; nothing was stored")
    if first and _prompt("Repeat it: ") != passphrase:
        raise click.ClickException("the passphrases differ; nothing was stored")
    return passphrase


def _prompt(question: str) -> bytes:
    return getpass(question).encode()
