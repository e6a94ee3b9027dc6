"""Following a rehearsal, and showing its report to people."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import click

from colony.cli.client import Client, Document
from colony.cli.render import brief, counted, dim, printable, table, whole
from colony.cli.verdicts import show_verdict

_COLOURS = {"worse": "red", "better": "green", "unclear": "yellow"}
_MAX_LINES = 12  # of one answer


def rehearse(client: Client, body: Document, **query: int | None) -> Document:
    """The report. Ctrl-C cancels the rehearsal, and a refusal ends the command."""
    answer = client.post("/colony/rehearsals", body, key=None, **query)
    if "rehearsal" not in answer:
        show_verdict(client, answer)
    rehearsal, told = answer["rehearsal"], ""
    path, terminal = f"/colony/rehearsals/{rehearsal['id']}", sys.stderr.isatty()
    try:
        while rehearsal["state"] == "running":
            if (line := _progress(rehearsal["progress"])) != told and (terminal or told):
                click.echo(f"\r\x1b[K{line}" if terminal else line, err=True, nl=not terminal)
            told = line
            rehearsal = client.get(path, wait=1 if terminal else 10)["rehearsal"]
    except KeyboardInterrupt:
        client.post(f"{path}/cancel")
        raise
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
    if rehearsal["state"] == "cancelled":
        raise click.ClickException("the rehearsal was cancelled")
    if rehearsal["state"] == "failed":
        raise click.ClickException(f"the rehearsal failed: {printable(rehearsal['fault'])}")
    report: Document = rehearsal["report"]
    return report


def _progress(progress: Document) -> str:
    if progress["total"] is None:
        return "Starting the copy..."
    calls = counted(progress["model_calls"], "model call")
    return f"Rehearsed {progress['done']} of {progress['total']} turns, with {calls}..."


def report_lines(report: Document, examples: int) -> Iterator[str]:
    """The verdict comes last, where the eye is when the command ends."""
    width = max(60, min(shutil.get_terminal_size().columns, 160))
    for example in report["examples"][:examples]:
        yield from _example_lines(example, width)
        yield ""
    if report["turns"]:
        yield from table([["", "before", "after", "worse", "better", ""], *_rows(report)], "")
        yield ""
    for found in report["withheld"]:
        what = whole(found["tool"] or "a message")
        yield f"Not run: {what} at {whole(found['cell'])}, {counted(found['count'], 'time')}"
    for found in report["skipped"]:
        yield f"Skipped {counted(found['turns'], 'turn')}: {whole(found['reason'])}"
    for name, found in report["checks"].items():
        yield from [f"The check {whole(name)} {whole(found['fault'])}"] if found["fault"] else []
    if report["unreached"] and report["turns"]:
        yield f"Changed, but reached by no turn: {whole(', '.join(report['unreached']))}"
    spent = f", which cost {report['spent']:.4f}" if report["spent"] else ""
    yield (
        f"{counted(report['turns'], 'turn')} of "
        f"{counted(report['conversations'], 'conversation')}: "
        f"{report['same']} the same, {report['changed']} changed, {report['failed']} failed. "
        f"{counted(report['model_calls'], 'model call')}{spent}."
    )
    if report["changed"] or report["failed"]:
        yield dim(f"By a {report['test']}:")
    verdict = click.style(report["verdict"], fg=_COLOURS.get(report["verdict"]), bold=True)
    yield f"{verdict}: {whole(report['reason'])}"


def _rows(report: Document) -> Iterator[list[str]]:
    for name, found in report["checks"].items():
        if not found["turns"]:
            yield [whole(name), "-", "-", "", "", dim("not needed, or did not apply")]
            continue
        verdict, note = found["verdict"], ""
        if verdict != "same":
            p = found["p_better" if found["after"] > found["before"] else "p_worse"]
            note = click.style(f"{verdict} (p = {p:.2g})", fg=_COLOURS[verdict])
        shares = (f"{found[side]:.0%}" for side in ("before", "after"))
        yield [whole(name), *shares, str(found["worse"]), str(found["better"]), note]
    for title, amount, form in (("cost", "cost", ".4f"), ("seconds", "seconds", ".2f")):
        means = (format(report[amount][side], form) for side in ("before", "after"))
        yield [f"{title} a turn", *means, "", "", ""]


def _example_lines(example: Document, width: int) -> Iterator[str]:
    before, after, column = example["before"], example["after"], (width - 5) // 2
    yield click.style(f"> {brief(example['text'], width - 2)}", bold=True)
    yield dim(f"  {brief(example['conversation'], 40)}, trace {example['trace_id']}")
    sides = (
        _side_lines("before", before, after, column),
        _side_lines("after", after, before, column),
    )
    for left, right in zip_longest(*sides, fillvalue=""):
        yield f"  {left}{' ' * (column - len(click.unstyle(left)))} {dim('|')} {right}".rstrip()
    for found in example["withheld"]:
        what = f"called {found['tool']}" if found["tool"] else f"sent {found['cell']}"
        yield "  " + brief(f"Would have {what}: {whole(found['request'])}", width - 2)


def _side_lines(title: str, side: Document, other: Document, width: int) -> Iterator[str]:
    yield dim(f"{title}: cost {side['cost']:.4f}, {side['seconds']:.2f} s")
    for call in side["calls"]:
        yield brief(f"{call['name']} {whole(call['arguments'])}", width)
        yield dim(f"  {brief(call['result'], width - 2)}") if call["result"] else dim("  no result")
    said = f"error ({side['error']}): {side['answer']}" if side["error"] else side["answer"]
    yield from textwrap.wrap(whole(said) or "(no answer)", width, max_lines=_MAX_LINES)
    for name, score in side["scores"].items():
        if score != other["scores"].get(name) and score is not None:
            shown = {0: "fails", 1: "passes"}.get(score, f"{score:.2f} in")
            yield click.style(brief(f"{shown} {name}", width), fg="green" if score == 1 else "red")


def save_scenarios(examples: Sequence[Document], folder: Path, project: Path) -> None:
    import yaml

    root = os.path.relpath(project.resolve(), folder.resolve())
    for example in (example for example in examples if example["scenario"]):
        file = folder / f"turn-{example['trace_id'][-12:]}.test.yaml"
        scenario = {"root": root, **example["scenario"]}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file.write_text(yaml.safe_dump(scenario, sort_keys=False, allow_unicode=True), "utf-8")
        except OSError as error:
            raise click.ClickException(f"{file}: cannot be written: {error.strerror}") from None
        click.echo(f"Saved {file}", err=True)
    if not any(example["scenario"] for example in examples):
        click.echo("Nothing was saved, since no turn that is shown has changed.", err=True)
