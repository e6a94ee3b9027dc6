"""Settings that make the whole suite cheaper."""

import compileall
import gc
import os
import re
import sys

# Many containers forbid bytecode, and each of the hundreds of processes that the tests start
# would then compile Colony anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(20_000, 4, 4)  # as in the daemon


def pytest_configure(config):
    """A python cell's worker writes no bytecode, and some modules are imported by nothing else."""
    if not hasattr(config, "workerinput"):
        for package in ("colony", "cells"):
            compileall.compile_dir(config.rootpath / package, rx=re.compile("/starters/"), quiet=2)


def pytest_collection_finish():
    """What has been imported and collected stays to the end, so no collection need walk it."""
    gc.collect()
    gc.freeze()
