"""`colony` without a command: choose the mode, and in a run, serve until told to stop."""

from __future__ import annotations

import gc
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING

import click
import structlog
import trio
from attrs import evolve, frozen

from colony import __version__
from colony.cli import offline
from colony.cli.access import STATE
from colony.cli.documents import read_document
from colony.cli.flags import Flags, as_path
from colony.model.address import ROOT
from colony.model.json import JsonObject
from colony.runtime.admin.watchdog import watchdog
from colony.runtime.colony import Colony, open_colony
from colony.runtime.core.faults import ungrouped
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import BootError, find_layout
from colony.runtime.rewiring.executor import RollForwardFailed
from colony.storage.database import DatabaseError
from colony.storage.journal import JournalFailed, JournalUnavailable
from colony.storage.lease import LeaseError
from colony.surface import logs
from colony.surface.access import Access, TokenFileError, read_tokens
from colony.surface.listener import Endpoint, listen

if TYPE_CHECKING:
    from colony.surface.nats import NatsEndpoint

# Some kernels report an unlimited hard limit and then refuse it.
MAX_DESCRIPTORS = 1 << 16
# At Python's own first threshold, the collector walks the objects of every turn under way several
# times, for a tenth of the daemon's CPU. Nearly all of them go by their reference count.
GC_THRESHOLDS = (20_000, 4, 4)

_EXPLAINED = (
    BootError,
    LeaseError,
    DatabaseError,
    JournalFailed,
    JournalUnavailable,
    TokenFileError,
    RollForwardFailed,
)

log = structlog.get_logger("colony")


@frozen
class _Door:
    listener: socket.socket
    access: Access


class Hooks:
    """The two points at which `serve` takes part in a run."""

    def open(self, options: Options) -> AbstractAsyncContextManager[Colony]:
        return open_colony(options)

    def listening(self, url: str, colony: Colony) -> None:
        pass


def run(flags: Flags, hooks: Hooks | None = None) -> int:
    """Returns the exit code."""
    try:
        with ungrouped():
            return _run_colony(flags, hooks) if hooks else _choose_mode(flags)(flags)
    except _EXPLAINED as error:
        raise click.ClickException(str(error)) from None


def _choose_mode(flags: Flags) -> Callable[[Flags], int]:
    vault = offline.vault_flag(flags)
    modes = {
        "--sandbox-probe": (flags.sandbox_probe, offline.sandbox_probe),
        vault or "--vault": (vault is not None, offline.vault),
        "--env-report": (flags.env_report, offline.report_env),
        "--validate": (flags.validate, offline.validate),
    }
    running = {
        "--api": flags.api,
        "--nats": flags.nats,
        "--daemon": flags.daemon,
        "--apply": flags.apply,
    }
    asked = [name for name, (given, _) in modes.items() if given]
    if flags.validate_strict and not flags.validate:
        click.echo("note: --validate-strict has no effect without --validate", err=True)
    if vault or not asked:
        _refuse_served_project(Path(flags.root or "."))
    if not asked:
        return _run_colony
    for name in (*asked[1:], *filter(running.get, running)):
        click.echo(f"note: {asked[0]} overrides {name}", err=True)
    return modes[asked[0]][1]


def _refuse_served_project(root: Path) -> None:
    """Taken for a root, it would get a second set of data that `serve` never reads."""
    if (root / STATE / "colony.db").exists() and not (root / "colony.db").exists():
        raise click.ClickException(
            f"{root} is a project, whose data is in {root / STATE}. Run it with `colony serve "
            f"{root}`, or reach its data with `--root {root / STATE} --env {root / '.env'}`."
        )


def _run_colony(flags: Flags, hooks: Hooks | None = None) -> int:
    """All that can be refused is settled before the first cell starts."""
    if flags.stdio and (flags.daemon or flags.nats):
        raise click.UsageError("--stdio excludes --daemon and --nats.")
    notify_socket = os.environ.pop("NOTIFY_SOCKET", "")
    _raise_descriptor_limit()
    gc.set_threshold(*GC_THRESHOLDS)
    document = None if flags.apply is None else read_document(flags.apply)
    with ExitStack() as stack:
        door = None if flags.api is None else stack.enter_context(_open_door(flags, flags.api))
        stack.enter_context(_logging(flags, find_layout(flags.options).root))
        post = _find_post(flags)
        return trio.run(_live, flags, hooks or Hooks(), door, post, document, notify_socket)


def _find_post(flags: Flags) -> NatsEndpoint | None:
    if flags.nats is None and flags.nats_name is None:
        return None
    from colony.cli.nats import find_post

    return find_post(flags)


def _options(flags: Flags, post: NatsEndpoint | None) -> Options:
    files = [as_path(flags.token_file)]
    if post is not None:
        files += [post.server.creds, post.server.key or post.server.cert]
    return evolve(flags.options, private_files=tuple(filter(None, files)))


async def _live(
    flags: Flags,
    hooks: Hooks,
    door: _Door | None,
    post: NatsEndpoint | None,
    document: JsonObject | None,
    notify_socket: str,
) -> int:
    stop, code = trio.Event(), 0
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with AsyncExitStack() as stack:
            colony = await stack.enter_async_context(hooks.open(_options(flags, post)))
            cells = sum(1 for _ in colony.topology.cells())
            log.info(
                "started", version=__version__, root=str(colony.services.layout.root), cells=cells
            )
            stack.enter_context(
                watchdog(
                    colony.services.settings,
                    lambda: colony.journal.submitted,
                    colony.gate.note_trip,
                )
            )
            if flags.otel:
                await stack.enter_async_context(_spans(colony))
            status = await _open_surfaces(stack, colony, flags, hooks, door, post, stop)
            draining = trio.CancelScope()
            colony.services.tasks.spawn(_heed, signals, stop, draining)
            if document is not None:
                committed = await _apply(colony, document)
                if not flags.stays:
                    code = 0 if committed else 1
                    stop.set()
            _notify(notify_socket, f"READY=1\nSTATUS={status}")
            await stop.wait()
            _notify(notify_socket, "STOPPING=1")
            log.info("draining")
            # The surfaces stay open meanwhile, so that what is under way still gets its answer.
            with draining:
                await colony.drain()
            colony.services.tasks.begin_drain()
    log.info("stopped")
    return code


async def _open_surfaces(
    stack: AsyncExitStack,
    colony: Colony,
    flags: Flags,
    hooks: Hooks,
    door: _Door | None,
    post: NatsEndpoint | None,
    stop: trio.Event,
) -> str:
    """Returns a line that says where the colony can be reached."""
    status = "running"
    if colony.services.options.bridged and not colony.topology.nodes[ROOT].is_hive:
        fault = "stdin and stdout need a hive at the root. Or pass --api or --daemon."
        fault = "--nats needs a hive at the root." if post else fault
        raise click.ClickException(f"{colony.services.layout.config_name(ROOT)}: {fault}")
    if post is not None:
        from colony.surface.nats import serve_nats

        await stack.enter_async_context(serve_nats(colony, post))
        log.info("serving", name=post.name, url=post.server.url)
        status = f"serving {post.name} on {post.server.url}"
    elif colony.services.options.bridged:
        from colony.surface.stdio import serve_stdio

        as_json = flags.stdio_format == "json"
        await stack.enter_async_context(serve_stdio(colony, stop.set, as_json=as_json))
    if door is not None:
        from colony.surface.server import serve_http

        url = await stack.enter_async_context(serve_http(colony, door.listener, door.access))
        hooks.listening(url, colony)
        log.info("listening", url=url)  # Whoever waits for this line can now find the token.
        status = f"listening on {url}"
    return status


def _spans(colony: Colony) -> AbstractAsyncContextManager[None]:
    try:
        from colony.surface.spans import export_spans
    except ImportError:
        raise click.ClickException("--otel needs Colony installed with the extra 'otel'.") from None
    return export_spans(colony.dispatcher)


async def _heed(signals: AsyncIterator[int], stop: trio.Event, draining: trio.CancelScope) -> None:
    """The first signal starts the drain, and a second cuts it short."""
    async for _ in signals:
        if stop.is_set():
            draining.cancel()
        stop.set()


async def _apply(colony: Colony, document: JsonObject) -> bool:
    verdict = await colony.rewirer.submit(document)
    outcome = verdict.document.get("manifest") or verdict.document["mutation"]
    if verdict.outcome == "committed":
        ids = outcome.get("ids") or [outcome["id"]]
        count = f"{len(ids)} mutation{'' if len(ids) == 1 else 's'}"
        click.echo(f"Applied and committed {count}: {', '.join(ids)}")
        for warning in outcome.get("warnings", ()):
            click.echo(f"warning: {warning['message']} [{warning['code']}]", err=True)
        return True
    lines = [f"The mutation was {outcome['outcome']}"]
    if "failed_at" in outcome:
        lines = [f"Entry {outcome['failed_at']} was rejected, after {outcome['applied']} applied"]
    lines += [outcome[key] for key in ("error_code", "details") if key in outcome]
    click.echo(": ".join(lines), err=True)
    return False


@contextmanager
def _open_door(flags: Flags, api: str) -> Iterator[_Door]:
    try:
        endpoint = Endpoint.parse(api)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--api") from None
    if flags.token_file and flags.no_auth:
        raise click.UsageError("--token-file and --no-auth exclude each other.")
    if not (endpoint.loopback or flags.token_file or flags.no_auth):
        raise click.ClickException(
            f"{endpoint} can be reached from other machines, and whoever reaches a colony can run"
            " commands in it. Pass --token-file FILE, or --no-auth if a proxy guards this port."
        )
    tokens = None if flags.token_file is None else read_tokens(Path(flags.token_file))
    try:
        listener = listen(endpoint)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise click.ClickException(f"cannot bind {endpoint}: {cause}") from None
    with listener:
        file = as_path(flags.token_file)
        yield _Door(
            listener, Access(tokens, flags.allow_host, loopback=endpoint.loopback, file=file)
        )


@contextmanager
def _logging(flags: Flags, root: Path) -> Iterator[None]:
    try:
        levels = logs.Levels.parse(flags.log_filter or flags.log_level)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--log-filter") from None
    on_stderr = levels
    # The variable is shared with other programs, so one that we cannot read is not for us.
    with suppress(ValueError):
        on_stderr = logs.Levels.parse(os.environ.get("RUST_LOG", ""))
    sinks = [] if flags.log_stderr == "off" else [logs.stderr_sink(on_stderr)]
    if flags.log_file != "off":
        path = as_path(flags.log) or root / "log.jsonl"
        try:
            sinks.append(logs.file_sink(path, levels))
        except OSError as error:
            raise click.ClickException(f"{path}: cannot be written: {error.strerror}") from None
    with logs.logging_to(sinks):
        yield


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, MAX_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _notify(address: str, state: str) -> None:
    """Tell a service manager, as `sd_notify` does."""
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            name = "\0" + address[1:] if address.startswith("@") else address
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, name)
