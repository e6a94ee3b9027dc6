"""What is wrong with a diff, by stage. The earliest stage with a violation is the refusal.

So operations and checks may run in the order that suits them, and report as they go.
"""

from collections.abc import Iterable
from enum import IntEnum, auto

from colony.model.violation import Violation
from colony.mutation.plan import Refusal


class Stage(IntEnum):
    BODY = auto()
    SUBSTITUTION = auto()
    PAYLOAD = auto()  # the shape of seed_rows; add_templates
    RESUME = auto()
    TEMPLATE_RESOLUTION = auto()
    REQUIRES = auto()
    CONTAINMENT = auto()
    POST_STATE_ADDRESSES = auto()
    EDGE_ENDPOINTS = auto()
    BOUNDARY = auto()
    MATCHES = auto()
    HEADERS = auto()
    STAGING = auto()
    REQUIRED_DRAINS = auto()
    DOORS = auto()
    OFFERS = auto()
    SEED_ROWS = auto()

    @property
    def label(self) -> str:
        shared = self in (Stage.BOUNDARY, Stage.HEADERS, Stage.DOORS)
        return "contract_locality" if shared else self.name.lower()


# A refusal takes the code of its first violation. Codes not listed here come first.
_CODE_ORDER = {
    Stage.POST_STATE_ADDRESSES: (
        "naming_collision",
        "match_no_hit",
        "schema",
        "operator_param_unset",
        "unknown_cell_type",
        "hive_template_single_cell",
    ),
    Stage.BOUNDARY: ("hive_contract", "edge_schema", "v_lane_unanchored"),
}


class Findings:
    def __init__(self) -> None:
        self._found: dict[Stage, dict[Violation, None]] = {}

    def add(self, stage: Stage, violations: Iterable[Violation]) -> None:
        for violation in violations:
            self._found.setdefault(stage, {})[violation] = None

    def failed_before(self, stage: Stage) -> bool:
        return any(failed < stage for failed in self._found)

    def refusal(self) -> Refusal | None:
        if not self._found:
            return None
        stage = min(self._found)
        rank = {code: index for index, code in enumerate(_CODE_ORDER.get(stage, ()))}
        ordered = sorted(self._found[stage], key=lambda found: rank.get(found.code, -1))
        return Refusal(stage.label, tuple(ordered))


def refusal(stage: str, code: str, pointer: str, message: str) -> Refusal:
    return Refusal(stage, (Violation(code, pointer, message),))
