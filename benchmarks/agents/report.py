"""Figures as Markdown tables. Each is the median of its rounds, with the lowest and the highest."""

import operator
import statistics
from typing import NamedTuple

BOUNDS = {"at least": operator.ge, "at most": operator.le}


class Target(NamedTuple):
    work: str
    figure: str
    values: list[float]
    bound: str
    limit: float

    @property
    def met(self):
        return BOUNDS[self.bound](statistics.median(self.values), self.limit)


def ratios(ours, theirs):
    """Round by round, so that both sides of a ratio met the same load on the machine."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def spread(values):
    low, middle, high = min(values), statistics.median(values), max(values)
    style = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    return f"{middle:{style}}" + (f" ({low:{style}} to {high:{style}})" if values[1:] else "")


def print_table(heads, rows):
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_figures(work, figures):
    """`figures` maps a system to its columns, and a column to one value for each round."""
    rows = [[name, *map(spread, columns.values())] for name, columns in figures.items()]
    print_table([work, *next(iter(figures.values()))], rows)


def print_targets(targets):
    rows = [
        [t.work, t.figure, spread(t.values), f"{t.bound} {t.limit}", "yes" if t.met else "NO"]
        for t in targets
    ]
    print_table(["work", "Colony's", "measured", "target", "met"], rows)
