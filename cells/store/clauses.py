"""`where` and `order_by`. In every statement of the store, `t` is the table asked for."""

from __future__ import annotations

from typing import ClassVar, Literal

from attrs import frozen

from colony.cell import Invalid, Json, JsonObject, param, suggestion, type_name
from colony.toolkit.seeds import to_sql
from colony.toolkit.tables import Table

Values = tuple[Json, ...]  # each as `to_sql` gives it

_COMPARISONS = {"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_NESTABLE = [*_COMPARISONS, "in"]


@frozen
class Condition:
    column: str
    test: str  # SQL, with {0} for the column
    values: Values


@frozen
class Where:
    json_schema: ClassVar[JsonObject] = {
        "type": "object",
        "additionalProperties": True,
        "description": (
            "Conditions by column, which must all hold. Each is a value, or an object with one of "
            f"{', '.join(_NESTABLE)} and is_null, as in "
            '{"city": "Oslo", "age": {"gte": 18}, "id": {"in": [1, 2]}}.'
        ),
    }

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def from_json(cls, raw: Json) -> Where:
        if not isinstance(raw, dict):
            raise Invalid("", f"expected an object, got {type_name(raw)}")
        conditions = []
        for column, given in raw.items():
            test = given if isinstance(given, dict) else {"eq": given}
            parsed = _parse(column, test, [*_NESTABLE, "is_null", "or_null"])
            conditions.append(Condition(column, *parsed))
        return cls(tuple(conditions))

    def sql(self, table: Table) -> str:
        tests = (c.test.format(f"t.{table.column(c.column)}") for c in self.conditions)
        return " AND ".join(tests) or "1"

    @property
    def values(self) -> Values:
        return tuple(value for condition in self.conditions for value in condition.values)


@frozen
class Order:
    closed: ClassVar[bool] = True

    col: str = param(doc="A column.")
    dir: Literal["asc", "desc"] = "asc"


def _parse(place: str, test: Json, allowed: list[str]) -> tuple[str, Values]:
    if not isinstance(test, dict) or len(test) != 1:
        raise Invalid(place, f"expected an object with exactly one of {', '.join(allowed)}")
    [(operator, operand)] = test.items()
    place = f"{place}.{operator}"
    if operator not in allowed:
        raise Invalid(place, f"unknown operator.{suggestion(operator, allowed)}")
    match operator:
        case "in":
            listed = operand if isinstance(operand, list) else []
            if not listed or any(isinstance(item, dict | list) for item in listed):
                raise Invalid(place, "expected a non-empty array of scalars")
            return f"{{0}} IN ({', '.join('?' * len(listed))})", tuple(map(to_sql, listed))
        case "is_null":
            if not isinstance(operand, bool):
                raise Invalid(place, "expected true or false")
            return "{0} IS NULL" if operand else "{0} IS NOT NULL", ()
        case "or_null":
            inner, values = _parse(place, operand, _NESTABLE)
            return f"({inner} OR {{0}} IS NULL)", values
        case _:
            return f"{{0}} {_COMPARISONS[operator]} ?", (to_sql(operand),)
