"""Helpers for the authors of cell types. See `docs/writing-a-cell-type.md`.

Each module is public, with an `__all__` of its own. None is imported here, so that a cell which
wants one helper does not load the libraries of the others.
"""
