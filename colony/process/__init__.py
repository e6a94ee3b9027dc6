"""Child processes and their sandbox. See `docs/writing-a-cell-type.md`.

The modules `standalone`, `forked` and `python` are public too.
"""

from colony.process.children import Child, Children, to_the_end
from colony.process.dialogue import Frames, LastWords, start_failure
from colony.process.json_lines import MAX_LINE_BYTES
from colony.process.output import Output, transcript
from colony.process.sandbox import Sandbox, SandboxError
from colony.process.sandbox.profile import process_powers
from colony.process.sandbox.steps import Plan

__all__ = [
    "MAX_LINE_BYTES",
    "Child",
    "Children",
    "Frames",
    "LastWords",
    "Output",
    "Plan",
    "Sandbox",
    "SandboxError",
    "process_powers",
    "start_failure",
    "to_the_end",
    "transcript",
]
