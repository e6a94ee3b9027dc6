"""colony conversations"""

from collections.abc import Iterator
from datetime import datetime, timedelta

import click

from colony.cli.client import Client, Document, with_client
from colony.cli.render import brief, counted, dim, printable, table, when, whole

_ROUTE = "/colony/conversations"
_TAKES = {
    "search": {
        *("user_id", "agent", "error", "since", "until", "limit", "before"),
        *("check", "min_score", "max_score"),
    },
    "read": {"user_id", "limit", "before"},
    "cancel": {"user_id"},
    "erase": {"user_id", "yes", "no_vacuum"},
}


def _moment(_: click.Context, option: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given)
        if option.name == "until" and ":" not in given:
            moment += timedelta(days=1, seconds=-1)
        return int(moment.timestamp())
    except (ValueError, OverflowError):
        raise click.BadParameter("give a date, as in 2030-01-31 or '2030-01-31 09:00'") from None


@click.command("conversations")
@click.argument("action", type=click.Choice([*_TAKES]), default="search")
@click.argument("what", metavar="[TEXT|CHANNEL]", required=False)
@click.option("--user", "user_id", metavar="USER_ID", help="This person's turns or conversations.")
@click.option("--agent", metavar="PATH", help="Search the turns of this agent.")
@click.option("--error", metavar="CODE", help="Search the turns that failed so, or with `any`.")
@click.option("--check", metavar="NAME", help="Search by the scores of this check alone.")
@click.option("--min-score", type=click.FloatRange(0, 1), help="Search for a score this high.")
@click.option("--max-score", type=click.FloatRange(0, 1), help="Search for a score this low.")
@click.option("--since", metavar="DATE", callback=_moment, help="Search from this local time on.")
@click.option("--until", metavar="DATE", callback=_moment, help="Search up to this local time.")
@click.option("--limit", type=click.IntRange(1, 200), help="How many turns.  [default: 20]")
@click.option("--before", type=int, metavar="TURN", help="Go on with the turns before this one.")
@click.option("--yes", is_flag=True, default=None, help="Erase without asking.")
@click.option("--no-vacuum", is_flag=True, default=None, help="Erase without rewriting colony.db.")
@with_client
def command(client: Client, action: str, what: str | None, **options: object) -> None:
    """List or search conversations, or read, cancel or erase one, or all of one person's.

    \b
    colony conversations
    colony conversations search "order A-17" --since 2030-01-31
    colony conversations read chat:42
    colony conversations erase --user chat:ann
    """
    given = {name: value for name, value in options.items() if value is not None}
    if stray := sorted(given.keys() - _TAKES[action]):
        raise click.UsageError(f"`{action}` does not take --{stray[0].replace('_', '-')}.")
    if action == "search":
        document = client.get(_ROUTE, text=what, **{"limit": 20} | given)
        client.show(document, _found_lines(document))
        return
    if (what is None) == ("user_id" not in given):
        raise click.UsageError("Give either a channel or --user.")
    whose = {"user_id": given["user_id"]} if what is None else {"channel": what}
    if action == "read":
        document = client.get(f"{_ROUTE}/turns", **{"limit": 20} | given | whose)
        client.show(document, _chat_lines(document))
    elif action == "cancel":
        document = client.post(f"{_ROUTE}/cancel", whose)
        busy = [f"{whole(path)} is still at work on it." for path in document["busy"]]
        client.show(document, [f"Cancelled {counted(document['cancelled'], 'message')}.", *busy])
    else:
        if "yes" not in given:
            named = what or f"every conversation of {given['user_id']}"
            click.confirm(f"Erase {whole(named)}? This cannot be undone.", abort=True, err=True)
        client.patience = None  # Rewriting takes as long as the files are large.
        document = client.post(f"{_ROUTE}/erase", {**whose, "vacuum": "no_vacuum" not in given})
        client.show(document, _erased_lines(document))


def _found_lines(document: Document) -> Iterator[str]:
    rows = [
        (
            when(turn["created_at"]),
            whole(turn["channel"]),
            dim(whole(turn["user_id"] or "")),
            dim("(a late result)") if turn["late"] else brief(turn["text"], 40),
            _failed(turn["error_code"]) or dim(brief(turn["answer"], 40)),
        )
        for turn in document["turns"]
    ]
    yield from table(rows, "Nothing found.")
    if document["next"]:
        total = f"{'more than ' * document['total_capped']}{document['total']}"
        yield dim(f"{len(rows)} of {total}. Go on with --before {document['next']}.")


def _chat_lines(document: Document) -> Iterator[str]:
    if document["next"]:
        yield dim(f"There are earlier turns. Read them with --before {document['next']}.")
    channel = None
    for turn in document["turns"]:
        if channel != (channel := turn["channel"]):
            yield click.style(whole(channel), bold=True)
        spent = f"{turn['seconds']:.1f} s, cost {turn['cost']:g}"
        yield dim(f"{when(turn['created_at'])}  {spent}  trace {turn['trace_id']}")
        if not turn["late"]:
            yield _spoken(turn["user_id"] or "user", turn["text"])
        for call in turn["calls"]:
            given = "" if call["arguments"] is None else brief(call["arguments"], 200)
            result = "not run" if call["result"] is None else brief(call["result"], 200)
            words = (dim(f"{whole(call['name'])}({given}) ->"), _failed(call["error_code"]))
            yield "    " + " ".join(filter(None, (*words, dim(result))))
        yield _spoken(turn["agent"], turn["answer"])
        if turn["error_code"]:
            yield f"    {_failed(turn['error_code'])}"
        if scores := [f"{whole(check)} {score:.2g}" for check, score in turn["scores"].items()]:
            yield dim(f"    scores: {', '.join(scores)}")


def _spoken(who: str, text: str) -> str:
    return f"  {whole(who)}: " + printable(text).replace("\n", "\n      ")


def _failed(code: str | None) -> str:
    return click.style(whole(code), fg="red") if code else ""


def _erased_lines(document: Document) -> Iterator[str]:
    yield "Erased:"
    counts = [(whole(kind), str(count)) for kind, count in document["erased"].items() if count]
    yield from (f"  {line}" for line in table(counts, ""))
    yield "What may remain:"
    yield from (f"  {whole(place)}" for place in document["remains"])
