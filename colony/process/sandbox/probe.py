"""What this host can enforce, found by putting a child in each part and having it try."""

import sys
from typing import Literal

import trio
from attrs import frozen

from colony.process import standalone
from colony.process.children import Children, open_children
from colony.process.sandbox import Sandbox, SandboxError, seccomp
from colony.process.sandbox.confine import landlock_abi
from colony.process.sandbox.profile import Filesystem, Limits, Syscalls

PATIENCE = 30

# Each exits with 0 only if it met the fence.
_REFUSED = "import os, _socket\ntry: {}\nexcept OSError: pass\nelse: raise SystemExit(1)"
_LIST_ROOT = _REFUSED.format("os.listdir('/')")
_USE_NETWORK = _REFUSED.format("_socket.socket(2, 2).connect(('127.0.0.1', 9))")
_SIGNAL_GROUP = _REFUSED.format("os.kill(0, 0)")
_FORK = _REFUSED.format("os.fork() or os._exit(0)")


@frozen
class Finding:
    part: str
    verdict: Literal["yes", "no", "skipped"]
    reason: str

    def __str__(self) -> str:
        return f"{self.part:<11} {self.verdict:<8} {self.reason}"


async def probe() -> list[Finding]:
    """One finding each for `filesystem`, `network`, `limits` and `syscalls`. Writes no file."""
    files = Sandbox("restricted", "allow", Filesystem())
    network = "a network namespace" if seccomp.unavailable() else "a seccomp filter"
    limits = Limits(memory_max_bytes=256 << 20, pids_max=1, cpu_max_percent=100)
    filtered = Sandbox("restricted", "allow", Filesystem(), syscalls=Syscalls())
    async with open_children(None, allow_unsandboxed=False) as children:
        findings = [
            await _try(children, "filesystem", files, _LIST_ROOT, f"Landlock ABI {landlock_abi()}"),
            await _try(children, "network", Sandbox("restricted"), _USE_NETWORK, network),
            await _try(
                children, "limits", Sandbox("restricted", "allow", limits=limits), _FORK, "cgroups"
            ),
        ]
        if findings[0].verdict == "no":
            return [*findings, Finding("syscalls", "skipped", "needs filesystem")]
        return [*findings, await _try(children, "syscalls", filtered, _SIGNAL_GROUP, "seccomp")]


async def _try(children: Children, part: str, sandbox: Sandbox, code: str, means: str) -> Finding:
    argv, env = [sys.executable, "-I", "-S", "-c", code], standalone.environment()
    try:
        with trio.fail_after(PATIENCE):
            async with children.spawn(argv, env=env, sandbox=sandbox, kill_grace=0) as child:
                exit_code = await child.wait()
    except (SandboxError, OSError) as error:
        return Finding(part, "no", str(error))
    except trio.TooSlowError:
        return Finding(part, "no", f"a trial child did not end within {PATIENCE} seconds")
    if exit_code:
        return Finding(part, "no", f"under {means}, a trial child ended with {exit_code}")
    return Finding(part, "yes", means)
