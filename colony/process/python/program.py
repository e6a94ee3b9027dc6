"""All that a worker needs to start. It never changes, so each worker runs the same code."""

import hashlib
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path

from attrs import field, frozen

from colony.model.redaction import redact, secrets_in
from colony.process.children import Children, temporary_folder, to_the_end
from colony.process.python import snapshot
from colony.process.python.install import LOCK, install, site_packages
from colony.process.python.metadata import read_metadata
from colony.process.sandbox import Sandbox


class Snapshot:
    """A folder that is removed once no program refers to it."""

    def __init__(self, children: Children) -> None:
        self.path = temporary_folder(children)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class EnvSecrets:
    """The values of a module's `env`, which must not leave its worker."""

    def __init__(self, env: Mapping[str, str]) -> None:
        # Prints are logged by the line, so each line of a value counts too.
        self._all = [*{part for value in env.values() for part in (value, *value.splitlines())}]
        # A short value may occur in a result by chance, so there its name must mark it as secret.
        self._sure = [v for name, v in env.items() if len(v) >= 8 or secrets_in({name: v * 2})]

    def out_of_error(self, text: str) -> str:
        return redact(text, self._all) if self._all else text

    def out_of_result(self, text: str) -> str:
        return redact(text, self._sure) if self._sure else text


@frozen(eq=False)
class Program:
    version: str  # a digest of the module, its neighbours and its locked dependencies
    service: str  # `module:class`
    snapshot: Snapshot
    entry: str
    packages: Path | None
    env: Mapping[str, str] = field(repr=False)
    sandbox: Sandbox | None
    secrets: EnvSecrets


async def build(
    children: Children,
    directory: Path,
    service: str,
    file: str | None,
    source: str | None,
    env: Mapping[str, str],
    sandbox: Sandbox | None,
) -> Program:
    """Copy and install. Raises `Invalid` or `OSError`."""
    if file is not None:
        snapshot.locate(directory, file)
    entry = file or snapshot.SOURCE_FILE
    copy = await to_the_end(lambda: Snapshot(children))
    version = await to_the_end(lambda: snapshot.copy(directory, copy.path, source))
    metadata = read_metadata(entry, await to_the_end((copy.path / entry).read_bytes))
    packages = None
    if metadata and metadata.dependencies:
        environment = await install(children, copy.path, entry, version, metadata, env)
        locked = await to_the_end((environment / LOCK).read_bytes)
        version = hashlib.sha256(version.encode() + locked).hexdigest()
        packages = site_packages(environment)
    return Program(version, service, copy, entry, packages, env, sandbox, EnvSecrets(env))
