"""CEL for edges: parsed by celpy's grammar, compiled once to closures over plain JSON values."""

from colony.cel.budget import BudgetSpent, StepBudget
from colony.cel.errors import MAX_COST, MAX_DEPTH, MAX_LENGTH, CelError, CelSyntaxError
from colony.cel.expression import Expression, compile_expression

__all__ = [
    "MAX_COST",
    "MAX_DEPTH",
    "MAX_LENGTH",
    "BudgetSpent",
    "CelError",
    "CelSyntaxError",
    "Expression",
    "StepBudget",
    "compile_expression",
]
