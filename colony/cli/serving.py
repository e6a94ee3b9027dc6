"""A run of a project: an ordinary root for its state, a token, and a deploy at the start."""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio
from attrs import define, evolve

from colony.cli import run
from colony.cli.access import CLIENT, STATE, TOKENS
from colony.cli.flags import Flags
from colony.cli.render import printable
from colony.cli.verdicts import verdict_lines
from colony.cli.watching import watch_project
from colony.model.bundle import MAIN, Bundle
from colony.model.message import Role
from colony.model.template import CONFIG
from colony.mutation.deploy.difference import SERVED
from colony.runtime.colony import Colony, open_colony
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import BootError
from colony.storage import deployed
from colony.storage.files import install_files
from colony.storage.lease import LeaseError, lease
from colony.storage.problems import Problems
from colony.storage.project import read_project
from colony.storage.tree import read_settings
from colony.surface.access import TokenFileError, read_tokens
from colony.surface.listener import Endpoint

_EMPTY_TREE = {CONFIG: b'{"cell": {"type": "hive"}}\n'}


def serve(project: Path, data: Path, given: dict[str, Any], *, watch: bool) -> int:
    server = _Server(project, data, Flags(**given), watch)
    try:
        flags = server.set_up()
    except (Problems, LeaseError, TokenFileError) as error:
        raise click.ClickException(printable(str(error))) from None
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}. Choose another folder with --data."
        raise click.ClickException(problem) from None
    try:
        return run.run(flags, server)
    finally:
        with suppress(OSError):
            (project / STATE / CLIENT).unlink()


@define
class _Server(run.Hooks):
    project: Path
    data: Path
    flags: Flags  # as given
    watch: bool
    _token: str | None = None
    _tried: str | None = None  # the id of the last bundle that the colony took
    _refused: object = None  # all that the last refusal depended on, so as not to repeat it

    def set_up(self) -> Flags:
        project, data, flags = self.project.resolve(), self.data.resolve(), self.flags
        if project.is_relative_to(data) or data.is_relative_to(project / MAIN):
            raise click.UsageError(f"--data must be a folder of its own, such as {project / STATE}")
        if not (data / "colony.db").exists():
            read_project(self.project)
            if (project / "colony.db").exists():
                raise click.ClickException(
                    f"{self.project} is a root with data of its own, which `serve` would not see. "
                    f"Run it with `colony --root {self.project}`, or make it a project as "
                    "docs/deploying.md says."
                )
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lease(data):
            if not ((data / "colony.db").exists() or (data / MAIN).exists()):
                install_files(data / MAIN, _EMPTY_TREE, durable=True)
                (data / ".gitignore").write_text("*\n")
            if not (flags.no_auth or flags.token_file):
                flags = evolve(flags, token_file=str(self._own_tokens()))
            if flags.token_file:
                callers = read_tokens(Path(flags.token_file)).items()
                self._token = next((t for t, c in callers if c.role is Role.OPERATOR), None)
            self._tell_clients(flags.api or "")
        env = flags.env or str(self.project / ".env")
        return evolve(flags, root=str(self.data), env=env, rescan_templates=True)

    def _own_tokens(self) -> Path:
        """The token stays the same from run to run, and a person may add others to the file."""
        if not (path := self.data / TOKENS).exists():
            _write_private(path, f"operator owner {secrets.token_urlsafe(32)}\n")
        return path

    def _tell_clients(self, address: str) -> str:
        """Returns the address under which this machine reaches the listener."""
        with suppress(OSError, ValueError):  # The project may be read-only.
            endpoint = Endpoint.parse(address)
            if endpoint.ip.is_unspecified:
                address = f"{'[::1]' if endpoint.ip.version == 6 else '127.0.0.1'}:{endpoint.port}"
            if endpoint.port:
                said = {"api": address, "token": self._token, "pid": os.getpid()}
                _write_private(self.project / STATE / CLIENT, json.dumps(said))
        return address

    def listening(self, url: str, colony: Colony) -> None:
        base = f"http://{self._tell_clients(url.removeprefix('http://'))}"
        console = f"{base}/ui/"
        click.echo(f"Serving {self.project}{', and watching for saves' if self.watch else ''}.")
        # Under systemd, stdout is a log.
        if self._token and not (self.flags.token_file or "JOURNAL_STREAM" in os.environ):
            console += f"#token={self._token}"
        click.echo(f"Console: {console}")
        for node in colony.topology.cells():
            if node.type == "chat" and node.active:
                click.echo(f"Chat: {base}/{node.config.params['mount']}/")

    @asynccontextmanager
    async def open(self, options: Options) -> AsyncIterator[Colony]:
        hidden = (self.project.resolve() / STATE, self.project.resolve() / ".env")
        options = evolve(
            options,
            private_files=(*options.private_files, *hidden),
            env_optional=not self.flags.env,
        )
        while True:
            async with AsyncExitStack() as stack:
                try:
                    colony = await stack.enter_async_context(open_colony(options))
                except BootError:
                    if self._tried is None and await self._replaces_broken(options):
                        continue
                    raise
                if self._tried is None:
                    await self._start(colony)
                if read_settings(colony.services.layout) != colony.services.settings:
                    continue  # The deploy has changed colony.json, which only a boot reads.
                if self.watch:
                    converge = partial(self._converge, colony)
                    colony.services.tasks.spawn(watch_project, self.project, converge)
                yield colony
                return

    async def _replaces_broken(self, options: Options) -> bool:
        """The last version may need a variable, or a package, that the new one does without."""
        async with open_colony(evolve(options, idle=True)) as colony:
            await self._recall(colony)
            return await self._converge(colony)

    async def _recall(self, colony: Colony) -> None:
        """A folder that has not changed since must not take back an undo, or a deploy from afar."""
        self._tried = await colony.journal.read(partial(deployed.find, key=SERVED)) or ""

    async def _start(self, colony: Colony) -> None:
        await self._recall(colony)
        converged = await self._converge(colony)
        if not (converged or self._tried or self.watch or len(colony.topology.nodes) > 1):
            raise click.ClickException("there is no earlier version to run in its place")

    async def _converge(self, colony: Colony) -> bool:
        try:
            bundle: Bundle = await trio.to_thread.run_sync(read_project, self.project)
        except Problems as error:
            if self._refused != str(error):
                click.echo(f"{printable(str(error))}\nNothing has changed.", err=True)
            self._refused = str(error)
            return False
        case = (bundle.id, colony.topology.version, _saved_at(colony.services.layout.env))
        if case == self._refused:
            return False
        if bundle.id == self._tried:
            if self._refused:
                click.echo("The project is as it was last deployed.")
            self._refused = None
            return True
        verdict = await colony.deploys.deploy(bundle, served=True)
        failed = verdict.outcome == "rejected"
        self._tried, self._refused = (self._tried, case) if failed else (bundle.id, None)
        for line in verdict_lines(verdict.document["mutation"]):
            click.echo(line, err=failed)
        return not failed


def _saved_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def _write_private(path: Path, text: str) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
