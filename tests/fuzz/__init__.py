"""Fuzzing of the parsers. Each name is a module with a `TARGET`."""

TARGETS = ("cel", "cron", "tokens", "configs", "mutations", "bundles", "sse", "pages")
