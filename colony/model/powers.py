"""What a cell can do beyond its own `cell.db` and its edges, as its type declares it."""

from typing import Literal, TypeAlias

from attrs import frozen

PowerKind: TypeAlias = Literal["files", "network", "shell", "secret", "sandbox", "tool"]


@frozen
class Power:
    kind: PowerKind
    # Completes "The cell ...", for the person who approves. It is shown, so it holds no value.
    what: str
    acts: bool = True  # False: using it changes nothing outside, as with a search or a model call


@frozen(kw_only=True)
class Declaration:
    """All that a type says about one of its cells."""

    powers: tuple[Power, ...] | None = None  # None: it does not say, so it may do anything
    harmless: frozenset[str] = frozenset()
    secret: frozenset[str] = frozenset()  # params that may hold a secret under any name
    code: frozenset[str] = frozenset()
    params: frozenset[str] | None = None  # all that the type reads. None: it may read any
    harmless_start: bool = False

    @property
    def acts(self) -> bool:
        """Whether running it could change anything outside its own `cell.db`."""
        return self.powers is None or any(power.acts for power in self.powers)

    @property
    def reaches_outside(self) -> bool:
        """Whether a test must script it: it acts, or it asks another machine."""
        return self.acts or any(power.kind == "network" for power in self.powers or ())
