"""The installed cell types. Each is imported when a colony first needs it."""

import inspect
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import attrs

from colony.cell import Cell, Invalid, Lifetime
from colony.model.node import Node
from colony.model.offers import NOTHING, Offers
from colony.model.powers import Declaration


@cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="colony.cells")}


class CellTypes(Mapping[str, type[Cell[Any]]]):
    def __init__(self, given: Mapping[str, type[Cell[Any]]] | None = None) -> None:
        self._installed = _installed()
        self._loaded = dict(given or {})

    def __getitem__(self, name: str) -> type[Cell[Any]]:
        if name not in self._loaded:
            kind = self._installed[name].load()
            if inspect.isabstract(kind) or not hasattr(kind, "params_class"):
                raise ImportError(f"{self._installed[name].value} needs params_class and handle")
            self._loaded[name] = kind
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or name in self._installed

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._installed, *self._loaded}))

    def __len__(self) -> int:
        return len({*self._installed, *self._loaded})


def configured_offers(cell_types: Mapping[str, type[Cell[Any]]], node: Node) -> Offers:
    """What its config tells, before the cell has run."""
    if node.is_hive or node.config.offers:
        return node.config.offers or NOTHING
    kind = cell_types[node.type]
    try:
        return kind.offers(kind.parse(node.config.params), node.address)
    except Invalid:
        return NOTHING


def declaration(cell_types: Mapping[str, type[Cell[Any]]], node: Node) -> Declaration:
    """What the type of a cell says about it. One that cannot be asked says nothing."""
    try:
        kind = cell_types[node.type]
        params = kind.parse(node.config.params)
    except (Invalid, ImportError, KeyError):
        return Declaration()
    powers, names = kind.powers(params), None
    if attrs.has(type(params)) and not kind.open_params:
        names = {field.name for field in attrs.fields(type(params)) if field.init}
        names |= set() if kind.lifetime is Lifetime.STATELESS else {"transfer"}
    fields = attrs.fields(type(params)) if attrs.has(type(params)) else ()
    return Declaration(
        secret=frozenset(field.name for field in fields if field.metadata.get("secret")),
        powers=None if powers is None else tuple(powers),
        harmless=frozenset(kind.harmless_params),
        code=frozenset(kind.code_params),
        params=None if names is None else frozenset(names),
        harmless_start=(
            kind.lifetime is not Lifetime.LONG_RUNNING
            if kind.harmless_start is None
            else kind.harmless_start
        ),
    )
