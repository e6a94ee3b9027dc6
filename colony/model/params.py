"""Declaring a cell type's params. The reference tables in the docs are made from these fields."""

from collections.abc import Callable
from typing import Any

import attrs

Check = Callable[[Any], str | None]


def param(
    *,
    doc: str,
    default: Any = attrs.NOTHING,
    factory: Callable[[], Any] | None = None,
    mutable: bool = False,
    secret: bool = False,
    check: Check | None = None,
) -> Any:
    """A field of a params class.

    `mutable`: a message's `params` slot may change it. `secret`: kept out of `repr`.
    `check`: given a value of the right type, returns what is wrong with it, if anything.
    A rule across fields goes in `__attrs_post_init__` and raises `Invalid`.
    """
    metadata = {"doc": doc, "mutable": mutable, "secret": secret, "check": check}
    return attrs.field(
        default=attrs.Factory(factory) if factory else default, repr=not secret, metadata=metadata
    )


def at_least(minimum: float) -> Check:
    return lambda value: None if value >= minimum else f"must be at least {minimum}"


def between(minimum: float, maximum: float) -> Check:
    return lambda value: None if minimum <= value <= maximum else f"must be {minimum} to {maximum}"


def not_empty(value: Any) -> str | None:
    return None if value else "must not be empty"
