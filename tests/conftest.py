"""Settings that make the whole suite cheaper."""

import gc
import os
import sys

# Many containers forbid bytecode, and each of the hundreds of processes that the tests start
# would then compile Colony anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(20_000, 4, 4)  # as in the daemon


def pytest_collection_finish():
    """What has been imported and collected stays to the end, so no collection need walk it."""
    gc.collect()
    gc.freeze()
