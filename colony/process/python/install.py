"""Installing a module's dependencies with uv, once, into an environment that is then only read.

An install may run a package's build script. So it has a sandbox of its own, none of the module's
secrets, and a download cache of its own, which it cannot poison for the next install.
"""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import trio

from colony.model.redaction import redact, secrets_in
from colony.model.structure import Invalid
from colony.process import standalone
from colony.process.children import (
    ENVIRONMENTS,
    Children,
    cache_folder,
    temporary_folder,
    to_the_end,
)
from colony.process.dialogue import start_failure
from colony.process.output import Output
from colony.process.python.metadata import Metadata
from colony.process.sandbox.confine import SandboxError
from colony.process.sandbox.profile import Filesystem, Sandbox

INSTALL_SECONDS = 600
LOCK = "script.lock"

# What says where packages come from. The installer is given no other variable.
_SETTING = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX(_\w+)?|EXTRA_INDEX_URL|FIND_LINKS|OFFLINE|EXCLUDE_NEWER"
    r"|HTTP_(TIMEOUT|RETRIES)|NATIVE_TLS|SYSTEM_CERTS)|SSL_CERT_(FILE|DIR)|(?i:(HTTPS?|ALL|NO)_PROXY)"
)
_LOCAL_SETTINGS = ("UV_FIND_LINKS", "SSL_CERT_FILE", "SSL_CERT_DIR")
_USES_FOLDER = re.compile(r"\bpath\s*=|find-links")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


def site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


async def install(
    children: Children,
    folder: Path,
    entry: str,
    digest: str,
    metadata: Metadata,
    env: Mapping[str, str],
) -> Path:
    """The environment for the module `entry` of a snapshot. Raises `Invalid`."""
    settings = {k: v for k, v in {**os.environ, **env}.items() if _SETTING.fullmatch(k)}
    environment = await to_the_end(lambda: _place(children, folder / entry, digest, metadata))
    if environment.exists():
        return environment
    work = await to_the_end(partial(temporary_folder, children))
    try:
        script = work / "code" / entry
        lock = script.with_name(f"{script.name}.lock")
        await to_the_end(partial(shutil.copytree, folder, work / "code"))
        script.write_text(metadata.block, encoding="utf-8")
        uv = partial(_uv, children, work, script, settings, tuple(_wheels(metadata)))
        fault = None if lock.exists() else await uv("lock")
        fault = fault or await uv(
            "sync", "--locked", "--active", "--no-editable", "--compile-bytecode"
        )
        if fault:
            secrets = [*env.values(), *secrets_in(settings)]
            said = _URL_CREDENTIALS.sub("", redact(fault, secrets)).replace(f"{work}/code/", "")
            problem = f"cannot install the dependencies: {said.strip()[-2000:]}"
            raise Invalid("", f"{entry}:{metadata.line}: {problem}")
        await to_the_end(partial(_keep, work / "environment", lock, environment))
        return environment
    finally:
        await to_the_end(partial(shutil.rmtree, work, ignore_errors=True))


def _place(children: Children, script: Path, digest: str, metadata: Metadata) -> Path:
    """Named after all that decides what gets installed, so that an edit elsewhere keeps it."""
    key = hashlib.sha256(f"{sys.implementation.cache_tag} {sysconfig.get_platform()}".encode())
    key.update(metadata.toml.encode())
    if _USES_FOLDER.search(metadata.toml):
        key.update(digest.encode())
    for path in (script.with_name(f"{script.name}.lock"), *_wheels(metadata)):
        if path.is_file():
            key.update(path.read_bytes())
    return cache_folder(children, ENVIRONMENTS) / key.hexdigest()[:32]


def _wheels(metadata: Metadata) -> Iterator[Path]:
    """The wheels that are named by `file:` URLs. No other file is opened to the installer so."""
    for requirement in metadata.dependencies:
        if (url := urlsplit(requirement.url or "")).scheme == "file":
            path = Path(os.path.realpath(unquote(url.path)))
            if path.suffix == ".whl" and path.is_file():
                yield path


async def _uv(
    children: Children,
    work: Path,
    script: Path,
    settings: Mapping[str, str],
    wheels: tuple[Path, ...],
    *command: str,
) -> str | None:
    """What went wrong, if anything."""
    from uv import find_uv_bin

    program = find_uv_bin()
    # Only the operator's own variables open a path; a cell's `env` could name any.
    named = (path for name in _LOCAL_SETTINGS for path in re.split("[,:]", os.getenv(name, "")))
    local = (Path(path) for path in named if os.path.isabs(path) and os.path.exists(path))
    files = Filesystem(read=(Path(program), *wheels, *local), write=(work,))
    sandbox = Sandbox("restricted", "allow", files)
    env = {
        **children.environment(sandbox),
        **standalone.environment(),
        **settings,
        "HOME": str(work),
        "TMPDIR": str(work),
        "VIRTUAL_ENV": str(work / "environment"),
        "UV_CACHE_DIR": str(work / "cache"),
        "UV_PYTHON": sys.executable,
        "UV_PYTHON_DOWNLOADS": "never",
    }
    argv = [program, *command, "--script", script.name, "--quiet", "--color", "never"]
    said = Output(1 << 20)
    try:
        async with children.spawn(
            argv, env=env, cwd=script.parent, sandbox=sandbox, kill_grace=0
        ) as child:
            async with trio.open_nursery() as readers:
                readers.start_soon(said.follow, child.stderr.fileno())
                readers.start_soon(Output(0).follow, child.stdout.fileno())
                with trio.move_on_after(INSTALL_SECONDS):
                    await child.wait()
                readers.cancel_scope.cancel()
            said.read_rest(child.stderr.fileno())
            code = child.returncode
    except (OSError, SandboxError) as error:
        return start_failure("uv", error)
    if code is None:
        return f"uv did not finish within {INSTALL_SECONDS} seconds"
    return (said.head.decode(errors="replace") or f"uv ended with {code}") if code else None


def _keep(built: Path, lock: Path, environment: Path) -> None:
    """The rename makes an environment appear whole or not at all."""
    packages = site_packages(built)
    # A worker is granted this path, so a build script must not have made it lead elsewhere.
    if packages.resolve() != packages or not packages.is_dir() or lock.resolve() != lock:
        raise Invalid("", "the install left a link in the place of its environment")
    lock.rename(built / LOCK)
    try:
        built.rename(environment)
    except OSError:
        if not environment.exists():  # Otherwise an equal install has finished first.
            raise
