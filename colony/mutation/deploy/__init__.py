"""Converging a colony on a project, and the way back. Everything here is pure.

source.py      a bundle, read as nodes, edges and templates
live.py        the running colony, read as the same
difference.py  what to change, given those two and the last deployed source
applying.py    that difference, written to a draft
planner.py     the steps above, ending in an ordinary `Plan`
export.py      the running colony as a bundle
"""
