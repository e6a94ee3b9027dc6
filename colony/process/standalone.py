"""Running one of Colony's modules in an interpreter of its own, without the daemon's imports.

The packages above the module are entered as bare folders, so no `__init__` runs and nothing
beyond the standard library is loaded. The module must import nothing else at run time.
"""

import os
import sys

__all__ = ["command", "environment"]

# Before `main` runs, the modules are forgotten again: user code may import the real packages.
_START = """\
import sys
packages = {packages!r}
for name, folder in packages.items():
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [folder]
main = __import__({module!r}, fromlist=["main"]).main
for name in list(sys.modules):
    if name.partition(".")[0] in packages:
        del sys.modules[name]
main(*map(int, sys.argv[1:]))
"""


def command(module: str, *flags: str) -> list[str]:
    """Calls the module's `main` with the integers that are appended to this command."""
    names = {"colony", "colony.process", "colony.process.sandbox"}
    parts = module.split(".")
    names.update(".".join(parts[:length]) for length in range(1, len(parts)))
    packages = {name: sys.modules[name].__path__[0] for name in sorted(names)}
    return [sys.executable, *flags, "-c", _START.format(packages=packages, module=module)]


def environment() -> dict[str, str]:
    """The one variable without which some builds of Python do not start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
