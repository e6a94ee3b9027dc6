"""`python`: the functions of a module, offered as tools. See `docs/cells/python.md`."""

from cells.python.cell import PythonCell

__all__ = ["PythonCell"]
