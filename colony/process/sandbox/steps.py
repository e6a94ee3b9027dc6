"""What the daemon tells a child to do to itself. `plan` makes it, and `confine` carries it out."""

from typing import TypedDict


class Plan(TypedDict):
    """Plain values only: it travels to the child through `marshal`."""

    steps: list[str]  # keys of `confine._STEPS`, in order
    waivable: bool
    offline: bool
    own_signals: bool
    paths: list[tuple[str, bool, bool]]  # path, writable, whether its absence is an error
    filter: bytes
    cgroups: list[str]
