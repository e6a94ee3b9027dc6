"""What can be said of an expression without running it."""

from collections.abc import Iterator
from functools import reduce

from colony.cel.tree import Kind, Node, header_matched, header_read, header_tested

Requirements = dict[str, frozenset[str]]


def reads(tree: Node, variables: tuple[str, ...] = ()) -> Iterator[str]:
    if header := header_read(tree, variables) or header_tested(tree, variables):
        yield str(header)
    for position, operand in enumerate(tree.operands):
        in_body = tree.kind is Kind.MACRO and position > 0
        yield from reads(operand, (*variables, tree.value[1]) if in_body else variables)


def requirements(tree: Node, outcome: bool = True) -> Requirements:
    """Headers that must be one of certain strings for `tree` to give `outcome`.

    Never too strict: a requirement that takes more reasoning to find is left out.
    """
    if matched := header_matched(tree):
        header, strings, result = matched
        return {str(header): frozenset(strings)} if result is outcome else {}
    match tree:
        case Node(Kind.OPERATOR, "!", (operand,)):
            return requirements(operand, not outcome)
        case Node(Kind.AND | Kind.OR, _, operands):
            combine = _both if (tree.kind is Kind.AND) is outcome else _either
            return reduce(combine, [requirements(operand, outcome) for operand in operands])
        case Node(Kind.CHOICE, _, (condition, then, otherwise)):
            # The condition is visited once only, or nested choices would take exponential time.
            if _never(otherwise, outcome):
                return _both(requirements(condition, True), requirements(then, outcome))
            if _never(then, outcome):
                return _both(requirements(condition, False), requirements(otherwise, outcome))
            return _either(requirements(then, outcome), requirements(otherwise, outcome))
    return {}


def prefixes(tree: Node) -> dict[str, str]:
    """Headers that must start with a certain text for `tree` to be true."""
    match tree:
        case Node(Kind.METHOD, "startsWith", (subject, Node(Kind.LITERAL, str(prefix)))):
            return {str(header): prefix} if (header := header_read(subject)) else {}
        case Node(Kind.AND, _, operands):
            return {name: text for each in operands for name, text in prefixes(each).items()}
    return {}


def _never(tree: Node, outcome: bool) -> bool:
    return tree.kind is Kind.LITERAL and tree.value is not outcome


def _both(left: Requirements, right: Requirements) -> Requirements:
    return left | right | {header: left[header] & right[header] for header in left.keys() & right}


def _either(left: Requirements, right: Requirements) -> Requirements:
    return {header: left[header] | right[header] for header in left.keys() & right}
