"""Blocking work on the tree. Nothing here knows of a running colony."""
