"""The flags of a run, and the table of commands."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from colony import __version__

# Each is `command` in the module of its name. The help is here so that listing imports none.
COMMANDS = {
    "init": "Write a starter colony.",
    "serve": "Run a project, with its state beside it.",
    "deploy": "Bring a running colony in line with a project.",
    "export": "Write the live graph as a project.",
    "demo": "Show a support agent at work, with a scripted model.",
    "ask": "Post a turn and print the answer.",
    "chat": "Talk to an agent in the terminal.",
    "send": "Post any message and show what came of it.",
    "plan": "Preview a mutation.",
    "rehearse": "Try a change on recorded conversations.",
    "apply": "Commit a mutation.",
    "undo": "Reverse a mutation.",
    "history": "List mutations.",
    "rescan": "Read the template library again.",
    "graph": "Show the cells and edges.",
    "trace": "Show the way of one message.",
    "tail": "Follow what happens, live.",
    "explain": "Say which edges fire for given headers, and why.",
    "conversations": "Search, read, cancel or erase conversations.",
    "ledger": "Show model calls and their cost, by model or by person.",
    "dead-letters": "List the messages that died.",
    "redrive": "Send dead letters on from where they died.",
    "pause": "Make the mail of a cell or hive wait.",
    "resume": "Let paused mail flow again.",
    "prune": "Move an unwired node to the trash.",
    "drift": "List the params that differ from their templates.",
    "approvals": "List the calls and mutations that wait for a person.",
    "approve": "Let a held call or mutation go ahead.",
    "reject": "Turn down a held call or mutation.",
    "mcp": "Serve the kernel's tools over MCP.",
    "kernel": "Examine the gate's rules offline.",
    "check": "Validate a tree, also beside a running daemon.",
    "test": "Test a tree offline.",
    "doctor": "Check this host.",
    "backup": "Copy a live colony.",
    "restore": "Make a colony from a backup.",
}

LEVELS = ("trace", "debug", "info", "warn", "warning", "error", "off")

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_WAYS_TO_SAY_RUN = ("run", "start", "up", "daemon")
_SWITCH = click.Choice(["auto", "off"])


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"colony.cli.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'.{_probably_meant(args[0])}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


def _probably_meant(word: str) -> str:
    from difflib import get_close_matches

    if word in _WAYS_TO_SAY_RUN or os.path.isdir(word):
        root = "DIR" if word in _WAYS_TO_SAY_RUN else word
        return f" To run a colony: colony serve {root}"
    return "".join(f" Did you mean '{near}'?" for near in get_close_matches(word, COMMANDS, 1))


def _misplaced(flag: str, name: str, command: click.Command | None) -> str:
    taken = command and any(flag in option.opts for option in command.params)
    if taken or isinstance(command, click.Group):  # A group's flags are on its own commands.
        return f"Put {flag} after the command: colony {name} {flag}"
    return f"{flag} is for running a colony, not for {name}. See: colony {name} --help"


def _flag(name: str, text: str) -> _Decorator:
    return click.option(name, is_flag=True, help=text)


def _path(name: str, text: str) -> _Decorator:
    return click.option(name, type=click.Path(readable=False), help=text)


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="[COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@_path("--root", "The colony's directory.  [default: .]")
@click.option("--api", metavar="IP:PORT", help="Serve HTTP here. Port 0 picks a free one.")
@_flag("--daemon", "Ignore stdin and run until a signal.")
@_flag("--stdio", "Serve stdin and stdout beside --api, and stop at the end of stdin.")
@click.option(
    "--stdio-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="What the lines of stdin and stdout hold.  [default: text]",
)
@click.option("--nats", metavar="URL", help="Serve requests from this NATS server.")
@click.option("--nats-name", metavar="NAME", help="The name to serve; colonies may share one.")
@click.option(
    "--nats-concurrency",
    type=click.IntRange(1, 1024),
    metavar="N",
    default=16,
    help="Requests from NATS in hand at once.  [default: 16]",
)
@click.option("--apply", metavar="FILE|-", help="Apply a mutation or manifest after the boot.")
@_path("--env", "Variables for ${NAME} tokens.  [default: ROOT/.env]")
@click.option("--pass-env", metavar="NAME", multiple=True, help="Admit a variable of the process.")
@_path("--templates", "The template library.  [default: ROOT/templates]")
@_flag("--rescan-templates", "Scan the library again at boot.")
@_path("--blobs", "Where large bodies and uploads go.  [default: ROOT/blobs]")
@_path("--token-file", "Require the bearer tokens in this file.")
@_flag("--no-auth", "Serve beyond loopback without tokens.")
@click.option(
    "--allow-host", metavar="NAME", multiple=True, help="Without tokens, accept this Host too."
)
@_flag("--allow-unsandboxed", "Run cells whose sandbox this host cannot enforce.")
@_path("--log", "The log, in JSON lines.  [default: ROOT/log.jsonl]")
@click.option(
    "--log-level",
    type=click.Choice(LEVELS, case_sensitive=False),
    metavar="LEVEL",
    default="info",
    help="debug, info, warn, error or off.  [default: info]",
)
@click.option("--log-filter", metavar="EXPR", help="Levels by module, as in warn,routing=debug.")
@click.option("--log-stderr", type=_SWITCH, default="auto", help="Also log to stderr.")
@click.option("--log-file", type=_SWITCH, default="auto", help="Write the log file.")
@_flag("--otel", "Export a span for each hop, as the OTEL_* variables say.")
@_flag("--validate", "Check the tree, colony.json and colony.db; start nothing.")
@_flag("--validate-strict", "With --validate: warnings are errors.")
@_flag("--sandbox-probe", "Print what this host can enforce.")
@_flag("--env-report", "List unused and missing variables, by name.")
@click.option("--vault", metavar="CELL_PATH", help="The vault for the next three flags.")
@click.option("--vault-add", metavar="NAME", help="Store the secret on stdin.")
@_flag("--vault-status", "List the names and versions of the secrets.")
@click.option("--vault-revoke", metavar="NAME", help="Revoke every version of a secret.")
@click.option(
    "--vault-key-source",
    type=click.Choice(["auto", "prompt", "systemd-cred", "plainfile"]),
    default="auto",
    help="Where the passphrase comes from.",
)
@_path("--vault-key-file", "The passphrase, in a file closed to group and others.")
@click.version_option(__version__, prog_name="colony", message="%(prog)s %(version)s")
@click.pass_context
def main(context: click.Context, /, **flags: Any) -> None:
    """Run the colony in a directory, or talk to a running one.

    Without --api, --nats, --daemon or --apply, each line of stdin is a message to the colony, and
    its answers are printed.
    """
    if context.invoked_subcommand is None:
        from colony.cli.flags import Flags
        from colony.cli.run import run

        context.exit(run(Flags(**flags)))
    command = context.invoked_subcommand
    for name in flags:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            flag = "--" + name.replace("_", "-")
            context.fail(_misplaced(flag, command, main.get_command(context, command)))
