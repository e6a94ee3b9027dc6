"""An agent's turn on Colony and its peers, in alternating rounds. Linux only.

A turn is model, Python tool, model, in a stored conversation. The peers are installed under
`.bench/` from `requirements.txt`. Exits 1 if an answer is wrong or a full run misses a target.
"""

import argparse
import random
import resource
import statistics
import sys
from contextlib import ExitStack, contextmanager

import report
import stored
from contenders import COLONY, LANGGRAPH, PEERS, PROVIDER, provider, running, scratch
from report import Target, ratios

CHATS, TURNS = 50, 3
MODEL_SECONDS = 1.0
LONE_CHATS, TOKEN_GAP = 8, 0.02
FULL_WINDOW_TURNS = 30
CPU, DISK = "CPU for a turn, ms", "disk for a turn, KB"
FULL_RUN = {"rounds": 5, "crowd_rounds": 1, "crowd": 1000, "late_turn": 1000, "stored": 100_000}
QUICK_RUN = {"rounds": 2, "crowd_rounds": 1, "crowd": 200, "late_turn": 300, "stored": 5000}


@contextmanager
def started(names, **timing):
    with ExitStack() as stack:
        url = stack.enter_context(provider(**timing))
        yield {
            name: stack.enter_context(running(name, url, stack.enter_context(scratch())))
            for name in names
        }


def alternate(contenders, rounds, measure):
    """`measure` gives a dict of figures. Returns their values by system, then by figure."""
    figures = {name: {} for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            for column, value in measure(contender).items():
                figures[name].setdefault(column, []).append(value)
    return figures


def rate(options):
    work, column = f"{CHATS} chats, instant model", "turns a second"

    def measure(contender):
        run = contender.run(contender.new(CHATS), TURNS)
        return {column: len(run.turns) / run.seconds, CPU: run.cpu_ms}

    with started([COLONY, *options.peers]) as contenders:
        for contender in contenders.values():
            contender.run(contender.new(CHATS), 1)
        figures = alternate(contenders, options.rounds, measure)
    report.print_figures(work, figures)
    rates = {name: columns[column] for name, columns in figures.items()}
    if LANGGRAPH in rates:
        times = ratios(rates[COLONY], rates[LANGGRAPH])
        yield Target(work, "rate / LangGraph's", times, "at least", 3)
    if len(options.peers) == len(PEERS):
        fastest = max(PEERS, key=lambda name: statistics.median(rates[name]))
        times = ratios(rates[COLONY], rates[fastest])
        yield Target(work, f"rate / the fastest peer's ({fastest})", times, "at least", 1.5)


def crowd(options):
    work = f"{options.crowd:,} chats at once, {MODEL_SECONDS:g} s model"
    seconds, memory = "all answered, s", "peak memory, MB"

    def measure(contender):
        run = contender.run(contender.new(options.crowd), 1)
        return {seconds: run.seconds, CPU: run.cpu_ms, memory: contender.peak_mb()}

    with started([COLONY, *options.peers], delay=MODEL_SECONDS) as contenders:
        for contender in contenders.values():
            contender.run(contender.new(5), 1)
        figures = alternate(contenders, options.crowd_rounds, measure)
    report.print_figures(work, figures)
    if LANGGRAPH in figures:
        share = ratios(figures[COLONY][seconds], figures[LANGGRAPH][seconds])
        yield Target(work, "time / LangGraph's", share, "at most", 0.5)
    yield Target(work, memory, figures[COLONY][memory][-1:], "at most", 300)


def token(options):
    """The first token is that of the answer, so it comes after the tool and the second request."""
    work, first, whole = "one chat, instant model", "first token, ms", "whole turn unstreamed, ms"

    def measure(contender):
        streamed = [contender.run([c], TURNS, stream=True) for c in contender.new(LONE_CHATS)]
        plain = [contender.run([c], TURNS) for c in contender.new(LONE_CHATS)]
        return {
            first: 1000 * statistics.median(t.first_text for run in streamed for t in run.turns),
            whole: 1000 * statistics.median(t.seconds for run in plain for t in run.turns),
            CPU: statistics.mean(run.cpu_ms for run in plain),
        }

    with started([PROVIDER, COLONY, *options.peers], gap=TOKEN_GAP) as contenders:
        for contender in contenders.values():
            for stream in (True, False):
                contender.run(contender.new(1), TURNS, stream=stream)
        figures = alternate(contenders, options.rounds, measure)
    report.print_figures(work, figures)
    if LANGGRAPH in figures:
        ours, theirs = figures[COLONY][first], figures[LANGGRAPH][whole]
        floors = figures[PROVIDER][first], figures[PROVIDER][whole]
        share = ratios(above(ours, floors[0]), above(theirs, floors[1]))
        figure = "first token / LangGraph's whole turn, both above the provider's time"
        yield Target(work, figure, share, "at most", 0.25)


def above(values, floors):
    return [value - floor for value, floor in zip(values, floors, strict=True)]


class Conversation:
    """One that goes on for long enough to be compacted."""

    def __init__(self, colony):
        self.colony, self.turns, self.shown = colony, 0, 0
        self._id = colony.new(1)

    def go_on(self, turns=1):
        run = self.colony.run(self._id, turns, first=self.turns + 1, may_compact=True)
        self.turns, self.shown = self.turns + turns, run.turns[-1].questions_shown
        return run


def cost(colony, work):
    before = stored.size(colony.folder)
    run = work()
    grown = stored.size(colony.folder) - before
    return {CPU: run.cpu_ms, DISK: grown / 1000 / len(run.turns)}


def flat(options):
    """Each case is set against a new colony whose turns show the model as much."""
    with provider() as url:
        yield from long_conversation(url, options)
        yield from many_conversations(url, options)


def long_conversation(url, options):
    """A window fills, is cut to half, and fills again. Both sides are taken as it nears full."""
    with scratch() as a, scratch() as b, running(COLONY, url, a) as x, running(COLONY, url, b) as y:
        new, old = Conversation(x), Conversation(y)
        while old.shown == old.turns:
            old.go_on(5)
        nearly_full = old.turns - FULL_WINDOW_TURNS - 15
        new.go_on(nearly_full)
        old.go_on(max(options.late_turn - old.turns, 1))
        while old.shown != nearly_full:
            old.go_on()
        work, turns = f"turn {old.turns + 1:,} and on", max(FULL_WINDOW_TURNS // options.rounds, 1)
        figures = alternate(
            {"a new colony": new, work: old},
            options.rounds,
            lambda side: cost(side.colony, lambda: side.go_on(turns)),
        )
    return against_new("one chat, full window", figures, work)


def many_conversations(url, options):
    """Second turns of conversations picked at random, which the agent must read from disk."""
    work, needed = f"{options.stored:,} stored conversations", CHATS * (options.rounds + 1)
    with ExitStack() as stack:
        sides = {}
        for label, count in (("a new colony", needed), (work, options.stored)):
            root = stack.enter_context(scratch())
            with running(COLONY, url, root) as colony:
                colony.run(colony.new(1), 1)
            stored.multiply(root, count)
            picked = [stored.name(n) for n in random.Random(1).sample(range(count), needed)]
            sides[label] = stack.enter_context(running(COLONY, url, root)), picked

        def measure(side):
            colony, picked = side
            chats = [picked.pop() for _ in range(CHATS)]
            return cost(colony, lambda: colony.run(chats, 1, first=2))

        alternate(sides, 1, measure)
        figures = alternate(sides, options.rounds, measure)
    return against_new(f"{CHATS} chats, second turn", figures, work)


def against_new(title, figures, work):
    report.print_figures(title, figures)
    for column, figure in ((CPU, "CPU"), (DISK, "disk")):
        times = ratios(figures[work][column], figures["a new colony"][column])
        yield Target(work, f"{figure} / that in a new colony", times, "at most", 1.5)


ROWS = {"rate": rate, "crowd": crowd, "token": token, "flat": flat}
SHORT_NAMES = dict(zip(("langgraph", "pydantic-ai", "openai-agents"), PEERS, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS])
    parser.add_argument("--peers", nargs="*", choices=SHORT_NAMES, default=[*SHORT_NAMES])
    parser.add_argument("--quick", action="store_true", help="smaller work, which may miss targets")
    parser.add_argument("--rounds", type=int, help="of each row but the crowd")
    parser.add_argument("--crowd-rounds", type=int)
    parser.set_defaults(**QUICK_RUN if parser.parse_args().quick else FULL_RUN)
    options = parser.parse_args()
    if not (1 <= options.rounds <= FULL_WINDOW_TURNS and options.crowd_rounds >= 1):
        parser.error(f"a row needs at least one round, and --rounds is at most {FULL_WINDOW_TURNS}")
    options.peers = [name for short, name in SHORT_NAMES.items() if short in options.peers]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    targets = [target for row in options.rows for target in ROWS[row](options)]
    if targets:
        report.print_targets(targets)
    return int(not (options.quick or all(target.met for target in targets)))


if __name__ == "__main__":
    sys.exit(main())
