"""What `python` cells and `checks.py` are written against.

It is imported in workers and in users' tests, so it loads nothing beyond the standard library.
"""

from colony.sdk._check import Call, Turn, check, judge
from colony.sdk._tool import Context, tool

__all__ = ["Call", "Context", "Turn", "check", "judge", "tool"]
