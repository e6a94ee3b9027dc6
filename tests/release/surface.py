"""All that a program may be written against, a line each. Run it to print them.

A line is a name, a colon, and its arguments, flags, query parameters or params. An argument with
`=` has a default, and those after `*` are given by keyword.
"""

import dis
import enum
import inspect
from importlib import import_module
from importlib.metadata import distribution

import attrs
import click

from colony.cli.main import main
from colony.surface.app import all_routes
from tools.check_cell_imports import FOR_AUTHORS

MODULES = ("colony", "colony.kernel", "colony.sdk", "colony.testing", *FOR_AUTHORS)
# A program is handed these, and never builds one.
HANDED = (
    "Broker",
    "Budget",
    "Calls",
    "CellContext",
    "CellDb",
    "Child",
    "Children",
    "Contract",
    "Line",
    "Program",
    "Rig",
    "Socket",
    "Trace",
)
# A program passes these on, and never looks inside.
OPAQUE = ("colony.process.Plan",)


def arguments(function):
    words = []
    for name, given in inspect.signature(function).parameters.items():
        if given.kind is given.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = {given.VAR_POSITIONAL: "*", given.VAR_KEYWORD: "**"}.get(given.kind, "")
        if name not in ("self", "cls"):
            words.append(stars + name + ("" if given.default is given.empty else "="))
    return words


def declared(kind):
    """A class's own names, with those that only an annotation or `__init__` gives it."""
    yield from vars(kind)
    yield from inspect.get_annotations(kind)
    if inspect.isfunction(init := vars(kind).get("__init__")):
        yield from (
            step.argval for step in dis.get_instructions(init) if step.opname == "STORE_ATTR"
        )


def is_method(member):
    return inspect.isroutine(member) and callable(member)  # A cached property is only the first.


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("colony")]
    public = sorted({key for base in ours for key in declared(base) if not key.startswith("_")})
    methods = [key for key in public if is_method(getattr(kind, key, None))]
    built = any("__init__" in vars(base) for base in ours)
    if built and not issubclass(kind, enum.Enum) and kind.__name__ not in HANDED:
        yield f"{name}()", arguments(kind.__init__)
    yield name, [key for key in public if key not in methods]
    for key in methods:
        yield f"{name}.{key}()", arguments(getattr(kind, key))


def library():
    for package in map(import_module, MODULES):
        for key in package.__all__:
            name, value = f"{package.__name__}.{key}", getattr(package, key)
            if inspect.isclass(value) and name not in OPAQUE:
                yield from members(name, value)
            elif inspect.isroutine(value):
                yield f"{name}()", arguments(value)
            else:
                yield name, []


def commands(name="$ colony", command=main):
    yield name, [word for given in command.params for word in given.opts + given.secondary_opts]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for key in command.list_commands(context):
            yield from commands(f"{name} {key}", command.get_command(context, key))


def routes():
    for route in all_routes():
        yield f"{route.method} {route.rule}", [given.name for given in route.query]


def cell_types():
    for entry in distribution("colony").entry_points.select(group="colony.cells"):
        yield f"type {entry.name}", list(attrs.fields_dict(entry.load().params_class))


def surface():
    return dict(sorted([*library(), *commands(), *routes(), *cell_types()]))


if __name__ == "__main__":
    for name, words in surface().items():
        print(f"{name}:", *words)
