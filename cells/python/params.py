"""The params of a `python` cell."""

import re

from attrs import frozen

from colony.cell import DEFAULT_MAX_BYTES, Invalid, at_least, between, param
from colony.process import Sandbox


def _file_fault(file: str) -> str | None:
    return None if file.endswith(".py") and "\0" not in file else "must name a .py file"


def _env_fault(env: dict[str, str]) -> str | None:
    if not all(re.fullmatch(r"[^=\0]+", name) for name in env):
        return "a name must not be empty, or hold '=' or NUL"
    return "a value must not hold NUL" if any("\0" in value for value in env.values()) else None


@frozen(kw_only=True)
class Params:
    file: str | None = param(
        doc="The module, in the cell's folder.", default=None, check=_file_fault
    )
    source: str | None = param(
        doc="The module's text, in place of `file`.", default=None, secret=True
    )
    env: dict[str, str] = param(
        doc="Secrets, as environment variables.", factory=dict, secret=True, check=_env_fault
    )
    max_concurrency: int = param(doc="Calls at once.", default=256, check=between(1, 10_000))
    external_timeout_ms: int = param(
        doc="How long one call may take.", default=60_000, check=at_least(1)
    )
    max_bytes: int = param(
        doc="A result past this size is cut.", default=DEFAULT_MAX_BYTES, check=at_least(1)
    )
    sandbox: Sandbox | None = param(doc="Replaces the default sandbox.", default=None)

    def __attrs_post_init__(self) -> None:
        if (self.file is None) == (self.source is None):
            raise Invalid("file", "give exactly one of file and source")
        if self.sandbox and self.sandbox.filesystem and not self.sandbox.filesystem.runtime:
            raise Invalid("sandbox.filesystem.runtime", "must be true, or Python could not start")

    @property
    def code_key(self) -> str:
        """The param to blame for a fault in the module."""
        return "source" if self.file is None else "file"
