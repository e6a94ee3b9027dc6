"""The part of an undo that concerns files, and the record of what is deployed."""

from collections.abc import Callable, Iterable

from attrs import evolve

from colony.model.bundle import sha256
from colony.mutation.deploy.planner import restart_warning
from colony.mutation.facts import Facts
from colony.mutation.inverse import FileChange, Inverse, Recorded, file_digest
from colony.mutation.plan import Contents, Plan, SourceChange


class CannotRestore(Exception):
    pass


def restored_files(
    changes: Iterable[FileChange], read: Callable[[str], bytes | None], facts: Facts
) -> Contents:
    """Today's content of each file, and the one to go back to."""
    files = {}
    for change in changes:
        today, was = read(change.name), change.was and facts.past.content(change.was)
        if file_digest(today) != change.became:
            raise CannotRestore(f"{change.name} has changed since")
        if change.was and was is None:
            raise CannotRestore(f"the old {change.name} is missing from sources/")
        files[change.name] = (today, was if isinstance(was, bytes) else None)
    return files


def with_source_undone(plan: Plan, undone: Inverse, files: Contents, facts: Facts) -> Plan:
    """The source before counts as the last deployed again, so a corrected one is no conflict."""
    if not (undone.recorded or files):
        return plan
    records, inverse = facts.past.deployed(), Inverse.from_json(plan.inverse)
    assert inverse is not None
    back = [entry for entry in undone.recorded if records.get(entry.key) == entry.became]
    inverse = evolve(
        inverse,
        files=tuple(FileChange(c.name, c.became, c.was) for c in undone.files),
        recorded=tuple(Recorded(entry.key, entry.became, entry.was) for entry in back),
    )
    replaced = {sha256(today): today for today, _ in files.values() if today is not None}
    return evolve(
        plan,
        inverse=inverse.to_json(),
        contents={**plan.contents, **replaced},
        warnings=(*plan.warnings, *restart_warning(files)),
        source=SourceChange(
            {path: content for path, (_, content) in files.items()},
            {entry.key: entry.was for entry in back},
        ),
    )
