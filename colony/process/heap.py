"""The C heap of this process."""

import ctypes


def trim_heap() -> None:
    """Give freed memory back to the system, which glibc seldom does unasked."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
