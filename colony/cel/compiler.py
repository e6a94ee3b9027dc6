"""A syntax tree to a tree of closures, each called as `(context, hop, frame)`.

CEL's error values are `CelError` exceptions. Only `&&`, `||`, `all` and `exists` catch them.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from operator import add, eq, ge, gt, le, lt, ne, sub

from attrs import frozen

from colony.cel.errors import CelError
from colony.cel.functions import FUNCTIONS, METHODS
from colony.cel.macros import ERROR_STEPS, Evaluate, Headers, compile_macro
from colony.cel.operators import BINARY, UNARY, map_key
from colony.cel.tree import Header, Kind, Node, header_read, header_tested
from colony.cel.values import TYPES, Frame, Value, bind, no_overload, type_of

_TYPES_BY_NAME = {each.name: each for each in TYPES.values()}

# Edges count rounds. Among ints that cannot overflow, Python's operators are CEL's.
_SMALL = 2**29
_ON_SMALL_INTS = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne, "+": add, "-": sub}


def compile_tree(tree: Node, variables: tuple[str, ...] = ()) -> Evaluate:
    """`variables` are those of the enclosing macros, outermost first."""
    if header := header_read(tree, variables):
        return _header(header)
    if header := header_tested(tree, variables):
        return _presence(header)
    if tree.kind is Kind.MACRO:
        return _macro(tree, variables)
    if tree.kind is Kind.SELECT and (named := _TYPES_BY_NAME.get(_dotted(tree, variables))):
        return _constant(named)
    operands = [compile_tree(operand, variables) for operand in tree.operands]
    match tree.kind:
        case Kind.LITERAL:
            return _constant(tree.value)
        case Kind.NAME:
            return _name(tree.value, variables)
        case Kind.SELECT:
            return _select(operands[0], tree.value)
        case Kind.HAS:
            return _has(operands[0], tree.value)
        case Kind.OPERATOR if len(operands) == 1:
            return _unary(tree.value, operands[0])
        case Kind.OPERATOR:
            return _binary(tree.value, operands[0], operands[1], tree.operands[1])
        case Kind.AND:
            return _logic("&&", False, operands)
        case Kind.OR:
            return _logic("||", True, operands)
        case Kind.CHOICE:
            return _choice(*operands)
        case Kind.LIST if all(item.kind is Kind.LITERAL for item in tree.operands):
            return _constant([item.value for item in tree.operands])
        case Kind.LIST:
            return lambda context, hop, frame: [item(context, hop, frame) for item in operands]
        case Kind.MAP:
            return _map(list(zip(operands[::2], operands[1::2], strict=True)))
        case Kind.FUNCTION | Kind.METHOD:
            return _call(tree.value, tree.kind is Kind.METHOD, operands)
        case _:
            return _Raising("there are no message types. Quote the keys to write a map")


def flaws(tree: Node, variables: tuple[str, ...] = ()) -> Iterator[str]:
    """The error of each part that fails whatever the headers are, such as an unknown name."""
    if tree.kind is Kind.SELECT and _dotted(tree, variables) in _TYPES_BY_NAME:
        return
    if tree.kind in (Kind.NAME, Kind.FUNCTION, Kind.METHOD, Kind.MESSAGE):
        alone = compile_tree(tree._replace(operands=()), variables)
        if isinstance(alone, _Raising):
            yield alone.message
    for position, operand in enumerate(tree.operands):
        in_body = tree.kind is Kind.MACRO and position > 0
        yield from flaws(operand, (*variables, tree.value[1]) if in_body else variables)


def _constant(value: Value) -> Evaluate:
    return lambda context, hop, frame: value


@frozen
class _Raising:
    message: str

    def __call__(self, context: Headers, hop: Headers, frame: Frame) -> Value:
        raise CelError(self.message)


def _header(header: Header) -> Evaluate:
    in_hop, key = header.compartment == "hop", header.key
    missing = f"no key {key!r} in {header.compartment}"

    def read(context: Headers, hop: Headers, frame: Frame) -> Value:
        headers = hop if in_hop else context
        if key not in headers:
            raise CelError(missing, missing_key=True)
        value = headers[key]
        return bind(value) if type(value) is int and not -_SMALL < value < _SMALL else value

    return read


def _presence(header: Header) -> Evaluate:
    key = header.key
    if header.compartment == "hop":
        return lambda context, hop, frame: key in hop
    return lambda context, hop, frame: key in context


def _dotted(tree: Node, variables: tuple[str, ...]) -> str:
    """`a.b.c` as text, in case it is the name of a type."""
    if tree.kind is Kind.SELECT:
        return f"{_dotted(tree.operands[0], variables)}.{tree.value}"
    if tree.kind is Kind.NAME and tree.value not in variables:
        return str(tree.value).removeprefix(".")
    return ""


def _name(name: str, variables: tuple[str, ...]) -> Evaluate:
    if name in variables:
        slot = len(variables) - 1 - variables[::-1].index(name)
        return lambda context, hop, frame: frame[slot]
    name = name.removeprefix(".")
    if name == "context":
        return lambda context, hop, frame: context
    if name == "hop":
        return lambda context, hop, frame: hop
    if name in _TYPES_BY_NAME:
        return _constant(_TYPES_BY_NAME[name])
    return _Raising(f"unknown name '{name}'. An expression sees 'context' and 'hop'")


def _select(source: Evaluate, field: str) -> Evaluate:
    def select(context: Headers, hop: Headers, frame: Frame) -> Value:
        value = source(context, hop, frame)
        if type(value) is not dict:
            raise CelError(f"'.{field}' needs a map, not {type_of(value).name}")
        if field not in value:
            raise CelError(f"no key {field!r} in the map", missing_key=True)
        return bind(value[field])

    return select


def _has(source: Evaluate, field: str) -> Evaluate:
    def has(context: Headers, hop: Headers, frame: Frame) -> bool:
        value = source(context, hop, frame)
        if type(value) is not dict:
            raise no_overload("has", value)
        return field in value

    return has


def _unary(symbol: str, operand: Evaluate) -> Evaluate:
    apply = UNARY[symbol]
    return lambda context, hop, frame: apply(operand(context, hop, frame))


def _binary(symbol: str, left: Evaluate, right: Evaluate, right_tree: Node) -> Evaluate:
    apply = BINARY[symbol]
    if right_tree.kind is not Kind.LITERAL:
        return lambda context, hop, frame: apply(
            left(context, hop, frame), right(context, hop, frame), frame
        )
    constant = right_tree.value
    # Against a string, Python's equality is CEL's.
    if type(constant) is str and symbol == "==":
        return lambda context, hop, frame: left(context, hop, frame) == constant
    if type(constant) is str and symbol == "!=":
        return lambda context, hop, frame: left(context, hop, frame) != constant
    if type(constant) is not int or abs(constant) >= _SMALL or symbol not in _ON_SMALL_INTS:
        return lambda context, hop, frame: apply(left(context, hop, frame), constant, frame)
    direct = _ON_SMALL_INTS[symbol]

    def counting(context: Headers, hop: Headers, frame: Frame) -> Value:
        value = left(context, hop, frame)
        if type(value) is int and -_SMALL < value < _SMALL:
            return direct(value, constant)
        return apply(value, constant, frame)

    return counting


def _logic(symbol: str, decisive: bool, operands: list[Evaluate]) -> Evaluate:
    """One decisive operand gives the result, whichever of the others fail."""
    neutral = not decisive

    def combine(context: Headers, hop: Headers, frame: Frame) -> Value:
        failure = None
        for operand in operands:
            try:
                value = operand(context, hop, frame)
                if value is decisive:
                    return decisive
                if value is not neutral:
                    raise no_overload(symbol, value)
            except CelError as error:
                frame.spend(ERROR_STEPS)
                failure = failure or error
        if failure:
            raise failure
        return neutral

    return combine


def _choice(condition: Evaluate, then: Evaluate, otherwise: Evaluate) -> Evaluate:
    def choose(context: Headers, hop: Headers, frame: Frame) -> Value:
        verdict = condition(context, hop, frame)
        if verdict is True:
            return then(context, hop, frame)
        if verdict is False:
            return otherwise(context, hop, frame)
        raise no_overload("?:", verdict)

    return choose


def _map(entries: list[tuple[Evaluate, Evaluate]]) -> Evaluate:
    def build(context: Headers, hop: Headers, frame: Frame) -> Value:
        built = {
            map_key(key(context, hop, frame)): value(context, hop, frame) for key, value in entries
        }
        if len(built) < len(entries):
            raise CelError("the map repeats a key")
        return built

    return build


def _call(name: str, is_method: bool, arguments: list[Evaluate]) -> Evaluate:
    table = METHODS if is_method else FUNCTIONS
    if name not in table:
        hint = "".join(f". Did you mean '{near}'?" for near in get_close_matches(name, table, 1))
        return _Raising(f"unknown {'method' if is_method else 'function'} '{name}'{hint}")
    function = table[name]
    return lambda context, hop, frame: function(
        [argument(context, hop, frame) for argument in arguments], frame
    )


def _macro(tree: Node, variables: tuple[str, ...]) -> Evaluate:
    name, variable = tree.value
    source, *bodies = tree.operands
    return compile_macro(
        name,
        compile_tree(source, variables),
        slot=len(variables),
        bodies=[compile_tree(body, (*variables, variable)) for body in bodies],
        steps=1 + sum(body.size for body in bodies),
    )
