"""A compiled expression. Its two functions raise only `CelError`, and `BudgetSpent`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MappingProxyType

from attrs import field, frozen

from colony.cel.analysis import prefixes, reads, requirements
from colony.cel.budget import charge
from colony.cel.compiler import compile_tree, flaws
from colony.cel.conversions import Json, to_json
from colony.cel.errors import MAX_COST, CelError, OverBudget
from colony.cel.macros import Evaluate, Headers
from colony.cel.shortcuts import Test, infallible_test
from colony.cel.tree import Kind, Node
from colony.cel.values import Frame, type_of

# A plan reads each condition several times, so all those of the largest diff should fit.
_CACHED_SHORT, _CACHED_LONG = 24_000, 512
_SHORT = 200  # characters
_AS_THEY_ARE = frozenset({str, int, bool})
_TOO_COSTLY = f"the expression costs more than {MAX_COST} steps: it loops or builds too much"
_TOO_DEEP = "a value is nested too deeply"


@frozen
class Expression:
    """Equal to another with the same text. Both functions take `(context, hop)`."""

    text: str
    test: Callable[[Headers, Headers], bool] = field(eq=False, repr=False)
    """The result as a condition. Any result but a bool is a `CelError`."""
    value: Callable[[Headers, Headers], Json] = field(eq=False, repr=False)
    """The result as JSON that shares no list or dict with the headers."""
    equalities: Mapping[str, frozenset[str]] = field(eq=False, repr=False)
    """For a header such as `hop.route`, the strings of which it must be one for `test` to hold."""
    prefixes: Mapping[str, str] = field(eq=False, repr=False)
    """For a header, the text with which it must start for `test` to hold."""
    reads: frozenset[str] = field(eq=False, repr=False)
    """The headers that are read or tested by a fixed key."""
    flaws: tuple[str, ...] = field(eq=False, repr=False)
    """The errors of the parts that fail whenever they are evaluated."""


def compile_expression(text: str) -> Expression:
    """Raises `CelSyntaxError`. An unknown name or function fails only when it is evaluated."""
    return (_short if len(text) <= _SHORT else _long)(text)


def _compile(text: str) -> Expression:
    # Imported here, so that a process without expressions never loads the parser.
    from colony.cel.parser import parse

    tree = parse(text)
    evaluate = compile_tree(tree)
    return Expression(
        text=text,
        test=infallible_test(tree) or _as_test(evaluate, tree.size),
        value=_as_value(tree, evaluate),
        equalities=MappingProxyType(requirements(tree)),
        prefixes=MappingProxyType(prefixes(tree)),
        reads=frozenset(reads(tree)),
        flaws=tuple(flaws(tree)),
    )


_short, _long = lru_cache(_CACHED_SHORT)(_compile), lru_cache(_CACHED_LONG)(_compile)


def _as_test(evaluate: Evaluate, size: int) -> Test:
    def test(context: Headers, hop: Headers) -> bool:
        frame = Frame()
        try:
            result = evaluate(context, hop, frame)
        except OverBudget:
            raise CelError(_TOO_COSTLY) from None
        except RecursionError:
            raise CelError(_TOO_DEEP) from None
        finally:
            charge(size + MAX_COST - frame.left)
        if type(result) is bool:
            return result
        raise CelError(f"a condition must give a bool, not {type_of(result).name}")

    return test


def _as_value(tree: Node, evaluate: Evaluate) -> Callable[[Headers, Headers], Json]:
    if tree.kind is Kind.LITERAL:
        constant = to_json(tree.value, Frame())
        return lambda context, hop: constant

    size = tree.size

    def value(context: Headers, hop: Headers) -> Json:
        frame = Frame()
        try:
            result = evaluate(context, hop, frame)
            return result if type(result) in _AS_THEY_ARE else to_json(result, frame)
        except OverBudget:
            raise CelError(_TOO_COSTLY) from None
        except RecursionError:
            raise CelError(_TOO_DEEP) from None
        finally:
            charge(size + MAX_COST - frame.left)

    return value
