"""Changing the graph while it runs. This package owns the lock and the template catalog."""
