"""Marking a function as a tool. The function itself is left as it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__colony_tool__"


@dataclass(frozen=True, kw_only=True)
class Context:
    """Given to a parameter of this type, which no model sees. A test can build its own."""

    idempotency_key: str = ""  # the same for each try of one call
    context: Mapping[str, Any] = field(default_factory=dict)  # such as `channel` and `user_id`
    params: Mapping[str, Any] = field(default_factory=dict)  # the cell's, without `env`


@dataclass(frozen=True)
class Options:
    name: str
    read_only: bool
    idempotent: bool
    approval: bool


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    approval: bool = False,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    approval: bool = False,
) -> F | Callable[[F], F]:
    """Offer a function as a tool. Its signature is the schema and its docstring the description.

    `read_only`: it changes nothing. `idempotent`: running a call twice does no harm. With either,
    a call that a crash interrupted runs again. `approval`: each call waits for a person.
    """

    def mark(target: F) -> F:
        if not callable(target):
            raise TypeError('@tool decorates a function; to rename one, write @tool(name="...")')
        flags = map(bool, (read_only, idempotent, approval))
        setattr(target, MARK, Options(name or target.__name__, *flags))
        return target

    return mark if function is None else mark(function)
