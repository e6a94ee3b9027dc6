"""The rows of `seed/`, held to the rules of the operations that would have made them."""

from collections.abc import Iterator
from pathlib import Path

from cells.web.rows import KINDS, Row, columns, from_stored
from colony.cell import Invalid, suggestion
from colony.toolkit.seeds import read_seed, seed_files


def seed_rows(directory: Path) -> list[Row]:
    """Raises `Invalid`, naming the file and the row."""
    return [row for path in seed_files(directory) for row in _read(path)]


def _read(path: Path) -> Iterator[Row]:
    place, seed = f"seed/{path.name}", read_seed(path)
    # An export writes this empty table of every cell.db beside the others.
    if seed.table == "system" and not seed.rows:
        return
    if (kind := KINDS.get(seed.table)) is None:
        raise Invalid(place, f"a web cell has no such table.{suggestion(seed.table, [*KINDS])}")
    names = columns(kind)
    if seed.columns.keys() != set(names):
        raise Invalid(place, f"the header must name exactly {', '.join(names)}")
    keys = set()
    for number, stored in enumerate(seed.rows, 1):
        try:
            for unknown in sorted(stored.keys() - set(names)):
                raise Invalid(unknown, f"is no column.{suggestion(unknown, names)}")
            yield from_stored(kind, stored)
            if stored[names[0]] in keys:
                raise Invalid(names[0], "is that of an earlier row")
        except Invalid as error:
            raise Invalid(place, f"row {number}: {error}") from None
        keys.add(stored[names[0]])
