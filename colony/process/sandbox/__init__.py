"""Fencing a child process. The daemon makes a `Plan`; the child carries it out on itself."""

from colony.process.sandbox.confine import SandboxError
from colony.process.sandbox.profile import Sandbox

__all__ = ["Sandbox", "SandboxError"]
