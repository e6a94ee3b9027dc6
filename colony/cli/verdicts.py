"""Plans and verdicts as lines for people."""

import json
from collections.abc import Iterator

import click

from colony.cli.client import Client, Document
from colony.cli.render import brief, counted, edge_line, printable, whole

EXIT_HELD = 3
_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
# These say what the project says, so only its plan shows them.
_EXPECTED = ("capability_widened", "param_drift")
_SIGNS = {"add": "+", "remove": "-", "change": "~"}


def show_verdict(client: Client, document: Document) -> None:
    """Print it, and end the command unless it is a commit or a valid plan."""
    outcome = document.get("plan") or document.get("manifest") or document["mutation"]
    client.show(document, verdict_lines(outcome))
    if outcome["outcome"] not in ("committed", "valid", "unchanged"):
        raise click.exceptions.Exit(EXIT_HELD if outcome["outcome"] == "held" else 1)


def verdict_lines(outcome: Document) -> Iterator[str]:
    if outcome["outcome"] == "valid":
        yield from _plan_lines(outcome)
    elif outcome["outcome"] == "committed":
        ids = ", ".join(outcome.get("ids") or [outcome["id"]])
        yield f"Committed {ids}. The graph is at version {outcome['graph_version']}."
        yield from _change_lines(outcome)
        yield from _source_lines(outcome, detailed=False)
        yield from (f"not undone: {whole(item)}" for item in outcome.get("not_undone", ()))
        yield from [f"Moved to {outcome['trash']}."] if "trash" in outcome else []
    elif outcome["outcome"] == "unchanged":
        yield f"Nothing to deploy. The graph stays at version {outcome['graph_version']}."
    elif outcome["outcome"] == "held":
        yield f"Held for approval as {outcome['id']}: {whole(outcome['gate'].get('reason', ''))}"
    else:
        place = f" at entry {outcome['failed_at']}" if "failed_at" in outcome else ""
        yield click.style(f"Rejected{place}: {outcome['error_code']}", fg="red")
        yield from (f"  {line}" for line in printable(outcome["details"]).splitlines())
        if outcome["error_code"] == "template_missing":
            yield "  If it is new, run: colony deploy (or, for a plain root: colony rescan)"
        applied = outcome.get("applied")
        yield f"The first {applied} stay committed." if applied else "Nothing has changed."
    if drift := outcome.get("deploy", {}).get("drift"):
        yield "Changed in the colony and not in the project. Keep it with export, or use --prune:"
        yield from (f"  {entry['action']}: {whole(entry['what'])}" for entry in drift)
    quiet = _EXPECTED if "deploy" in outcome and outcome["outcome"] == "committed" else ()
    for warning in (w for w in outcome.get("warnings", ()) if w["code"] not in quiet):
        yield click.style(f"warning {warning['code']}: {whole(warning['message'])}", fg="yellow")


def _plan_lines(plan: Document) -> Iterator[str]:
    changes = [
        *(("+", f"template {name}") for name in plan["templates_added"]),
        *(("+", f"node {path}") for path in plan["nodes_added"]),
        *(("~", f"node {move['from']} moves to {move['to']}") for move in plan["nodes_moved"]),
        *(("~", f"node {n['path']}: {', '.join(n['params'])}") for n in plan["nodes_retuned"]),
        *(
            ("+", f"{counted(s['rows'], 'row')} in {s['path']} {s['table']}")
            for s in plan["rows_seeded"]
        ),
        *(("~", f"node {path} becomes active") for path in plan["activated"]),
        *(("~", f"node {path} becomes inactive") for path in plan["deactivated"]),
    ]
    source = list(_source_lines(plan, detailed=True))
    if "deploy" in plan:
        changes = [c for c in changes if c[1].endswith("active") or " moves to " in c[1]]
    changes = [(sign, whole(text)) for sign, text in changes]
    changes += [("-", f"edge {edge_line(edge)}") for edge in plan["edges_removed"]]
    changes += [("+", f"edge {edge_line(edge)}") for edge in plan["edges_added"]]
    yield f"Plan against graph version {plan['graph_version']}:"
    yield from source
    yield from (click.style(f"  {sign} {text}", fg=_COLOURS[sign]) for sign, text in changes)
    yield from (line for edit in plan.get("edits", ()) for line in _edit_lines(edit))
    yield from [] if changes or source else ["  no change"]
    yield from _change_lines(plan)
    yield from (f"an undo would leave: {whole(item)}" for item in plan["irreversible"])
    if (replay := plan.get("replay")) and (replay["emissions"] or replay.get("unfinished")):
        yield (
            f"Of the last {counted(replay['emissions'], 'emission')}, {replay['rerouted']} would"
            f" take another path and {replay['newly_dead']} would die."
        )
        if replay.get("unfinished"):
            yield "The replay ended there, because routing them costs too much."
        examples = (
            f"  from {e['from']}: {_fate(e['before'])} => {_fate(e['after'])}"
            for e in replay["examples"]
        )
        yield from map(printable, dict.fromkeys(examples))


def _source_lines(outcome: Document, *, detailed: bool) -> Iterator[str]:
    """What a deploy changes. Without `detailed`, a new node stands for all that it holds."""
    changes = outcome.get("deploy", {}).get("changes", ())
    born = {change["path"] for change in changes if change["kind"] == "node"}
    for change in sorted(changes, key=lambda change: (change["path"], change["kind"] != "node")):
        sign = _SIGNS[change["action"]]
        if change["kind"] == "node":
            yield click.style(f"  {sign} node {whole(change['path'])}", fg=_COLOURS[sign])
        elif detailed or change["path"] not in born:
            yield from _edit_lines(change, detailed=detailed)


def _edit_lines(change: Document, *, detailed: bool = True) -> Iterator[str]:
    sign = _SIGNS[change["action"]]
    values = [brief(json.dumps(change[k])) for k in ("old", "new") if k in change]
    if "new_bytes" in change:
        values = [f"{change['old_bytes']} bytes", f"{change['new_bytes']} bytes"]
    text = whole(f"{change['path']} {change['name']}")
    text += f": {' -> '.join(values)}" if detailed and values else ""
    yield click.style(f"  {sign} {text}", fg=_COLOURS[sign])
    for line in change.get("diff", ()) if detailed else ():
        yield click.style(f"      {printable(line)}", fg=_COLOURS.get(line[:1]))


def _change_lines(outcome: Document) -> Iterator[str]:
    for change in outcome["changes"]:
        parked = (
            f", the old one parked at {change['parked_path']}" if "parked_path" in change else ""
        )
        yield "  " + whole(f"{change['verdict']} {change['path']}{parked}")


def _fate(fate: Document) -> str:
    return ", ".join([*fate["to"], *(f"dead ({cause})" for cause in fate["dead"])]) or "nowhere"
