"""What a cell may really run in a rehearsal, by what its type declares and by who asks."""

from attrs import frozen

from colony.model.node import Node
from colony.model.powers import Declaration
from colony.model.substitution import env_tokens
from colony.runtime.rehearsing.job import Runs


@frozen
class CellChange:
    """Between a cell after a change, and the live cell that it is or replaces."""

    old: Node | None
    new: Node
    files: bool = False  # those beside its config, or its seeded rows

    @property
    def params(self) -> set[str]:
        old, new = self.old.config.params if self.old else {}, self.new.config.params
        return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}

    @property
    def is_new(self) -> bool:
        """Another id is another `cell.db`, and so another cell."""
        return self.old is None or (self.old.id, self.old.type) != (self.new.id, self.new.type)

    def __bool__(self) -> bool:
        if self.old is None or self.is_new or self.files or self.params:
            return True
        old, new = self.old.config, self.new.config
        return (old.contract, old.offers, old.approve) != (new.contract, new.offers, new.approve)


@frozen
class Asker:
    is_operator: bool = True
    widens: bool = False  # the change may open a new way to some power


def runs(declared: Declaration, difference: CellChange, asker: Asker, *, is_model: bool) -> Runs:
    if declared.powers is None:
        return Runs.NOTHING
    if not asker.is_operator:
        # An edge is a grant too: through a new one, a prompt could send a conversation anywhere.
        granted = asker.widens and declared.powers and not is_model
        if granted or not _needs_no_person(declared, difference):
            return Runs.NOTHING
    if not declared.acts:
        return Runs.ALL
    return Runs.READ_ONLY if declared.harmless_start else Runs.NOTHING


def _needs_no_person(declared: Declaration, difference: CellChange) -> bool:
    """Whether its code, its endpoints, its grants and its secrets are those that a person chose."""
    old, new, changed = difference.old, difference.new, difference.params
    written = new.config.document.get("params") or {}
    if any(any(env_tokens(written.get(key))) for key in changed):
        return False
    if not (declared.powers or declared.code):
        return True
    if old is None or difference.is_new or difference.files:
        return False
    guards = (old.config.offers, old.config.approve) == (new.config.offers, new.config.approve)
    return guards and changed <= declared.harmless - declared.code
