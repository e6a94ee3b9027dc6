"""Where a message goes: a pure function of the topology."""

from colony.routing.edges import Explanation, Fired
from colony.routing.router import MAX_STEPS, Calling, Routed, Router, error_reply

__all__ = ["MAX_STEPS", "Calling", "Explanation", "Fired", "Routed", "Router", "error_reply"]
