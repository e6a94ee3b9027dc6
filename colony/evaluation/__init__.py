"""Telling whether a change did harm: turns read from the log, and statistics. It does no I/O."""
