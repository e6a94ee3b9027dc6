"""What the module of a `python` cell is written against. See `docs/cells/python.md`.

It is imported in workers and in users' tests, so it loads nothing beyond the standard library.
"""

from colony.sdk._tool import Context, tool

__all__ = ["Context", "tool"]
