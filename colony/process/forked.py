"""For a process that `standalone.command` has started, and that forks children of its own.

Each fork calls `mark`, `enter` and `die_with` before it runs anything that it was given. Its parent
calls `end` before it reaps it. This loads only the standard library.
"""

from colony.process.lineage import end, mark
from colony.process.sandbox.confine import SandboxError, adopt_orphans, die_with, enter

__all__ = ["SandboxError", "adopt_orphans", "die_with", "end", "enter", "mark"]
