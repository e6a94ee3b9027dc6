"""From the `--nats` flags and the `NATS_` variables of `.env` to a colony's place on a server.

Credentials are not flags, because a command line is open to every user of the machine.
"""

import attrs
import click
import trio

from colony.cli.flags import Flags
from colony.jetstream import Server, missing_extra, name_fault
from colony.model.structure import Invalid, structure
from colony.runtime.disk.boot import BootError, find_layout
from colony.storage.env import read_env
from colony.storage.problems import Problems
from colony.surface.nats import NatsEndpoint

_VARIABLES = {name: f"NATS_{name.upper()}" for name in attrs.fields_dict(Server) if name != "url"}
_HINT = "Set NATS_USER and NATS_PASSWORD, NATS_TOKEN or NATS_CREDS in .env."


def find_post(flags: Flags) -> NatsEndpoint:
    """Refuses unless the server can be used now."""
    if flags.nats is None or flags.nats_name is None:
        raise click.UsageError("--nats and --nats-name go together.")
    if fault := name_fault(flags.nats_name):
        raise click.BadParameter(fault, param_hint="--nats-name")
    if fault := missing_extra():
        raise click.ClickException(f"--nats {fault}.")
    post = NatsEndpoint(_server(flags), flags.nats_name, flags.nats_concurrency)
    if fault := trio.run(post.fault):
        raise click.ClickException(f"{fault}. {_HINT}" if "credentials" in fault else fault)
    return post


def _server(flags: Flags) -> Server:
    layout = find_layout(flags.options)
    try:
        env = read_env(layout, flags.pass_env)
    except Problems as error:
        raise BootError(error.problems) from None
    given = {name: env[variable] for name, variable in _VARIABLES.items() if env.get(variable)}
    try:
        return structure(Server, given | {"url": flags.nats})
    except Invalid as error:
        if error.key != "url":
            place = f"{layout.shown(layout.env)}: {_VARIABLES[error.key]}"
            raise click.ClickException(f"{place} {error.problem}") from None
        hint = f". {_HINT}" if "credentials" in error.problem else ""
        raise click.BadParameter(error.problem + hint, param_hint="--nats") from None
