"""The values that a cell or its child may know, and that no log, trace or reply may show."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from colony.model.json import Json
from colony.model.redaction import Secrets, secrets_in
from colony.storage.env import read_env
from colony.storage.layout import Layout
from colony.storage.problems import Problems

_TOKEN = re.compile(r"\$?\$\{[^}]*\}")


def secrets_of(params: Json, written: Json, layout: Layout) -> Secrets:
    """A child inherits the daemon's environment, and may be able to read `.env`."""
    hidden = list(hidden_params(params, written))
    named = secrets_in(os.environ)
    named += [secret for label, value in hidden for secret in secrets_in({label: value})]
    with suppress(Problems):  # The next boot or mutation reports them.
        named += secrets_in(read_env(layout))
    return Secrets(named, [*named, *(value for _, value in hidden)])


def hidden_params(value: Json, written: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """What env tokens put into params, or is named as a secret, each with the words before it."""
    if isinstance(value, dict):
        for name, member in value.items():
            source = written.get(name) if isinstance(written, dict) else None
            yield from hidden_params(member, source, name)
    elif isinstance(value, list) and isinstance(written, list):
        for member, source, before in zip(value, written, ["", *written], strict=False):
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield from hidden_params(member, source, before if is_flag else key)
    elif isinstance(value, str):
        label = key + (written.rpartition("}")[0] if isinstance(written, str) else "")
        named_so = key.lower().endswith(("key", "token", "secret", "password", "bearer"))
        if named_so or value != written:
            yield label, value
        if isinstance(written, str) and value != written:
            yield from ((label, part) for part in _filled_in(value, written))


def _filled_in(value: str, written: str) -> Iterator[str]:
    """What stands in `value` where `written` has env tokens."""
    # An escaped token stays, less one `$`.
    marked = _TOKEN.sub(lambda token: token[0][1:] if token[0][1] == "$" else "\0", written)
    first, *literals = marked.split("\0")
    rest = value.removeprefix(first).removesuffix(literals.pop() if literals else "")
    for literal in filter(None, literals):
        part, _, rest = rest.partition(literal)
        yield part
    yield rest
