"""The daemon's answers as lines for people. Text from messages cannot reach the terminal raw."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

Document = dict[str, Any]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Every reply of a tool or script has these, and they say nothing about its way.
_ROUTINE = {"duration_ms", "latency_ms", "exit_code", "had_stderr"}


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def brief(value: object, width: int = 100) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = printable(" ".join(text.split()))
    return text if len(text) <= width else text[: width - 1] + "…"


def whole(value: object) -> str:
    return brief(value, 1 << 30)


def dim(text: str) -> str:
    return click.style(text, dim=True) if text else ""


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], empty: str) -> Iterator[str]:
    widths = [
        max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)
    ]
    for row in rows:
        padded = (c + " " * (w - len(click.unstyle(c))) for c, w in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()
    if not rows:
        yield empty


def edge_rule(edge: Document) -> str:
    parts = [f"if {edge['condition']}"] if "condition" in edge else []
    parts += ["(default)"] if edge.get("default") else []
    parts += [f"after {edge['delay_ms']} ms"] if "delay_ms" in edge else []
    parts += [f"lane {edge['lane']}"] if "lane" in edge else []
    for member, value in edge.get("modifier", {}).items():
        verb, _, part = member.partition("_")
        if verb == "set":
            parts += [f"set {part}.{key} = {expression}" for key, expression in value.items()]
        else:
            parts += [f"delete {part}.{key}" for key in value] if verb == "delete" else [member]
    return ", ".join(parts)


def edge_line(edge: Document) -> str:
    arrow = "<=>" if edge.get("call") else "->"
    return f"{whole(edge['from'])} {arrow} {whole(edge['to'])}  {whole(edge_rule(edge))}".rstrip()


def hop_keys(hop: Document) -> str:
    return brief(" ".join(f"{k}={brief(v, 32)}" for k, v in hop.items() if k not in _ROUTINE), 80)


def turns_of(row: Document) -> list[Document]:
    body = row.get("blob_body") or (
        row["body_kind"] == "inline" and json.loads(row["body_payload"])
    )
    turns = body.get("messages") if isinstance(body, dict) else None
    return [turn for turn in turns if isinstance(turn, dict)] if isinstance(turns, list) else []


def hop_of(row: Document) -> Document:
    hop: Document = json.loads(row["headers_json"])["hop"]
    return hop


def trace_lines(rows: Sequence[Document], dead: Iterable[Document] = ()) -> Iterator[str]:
    """One line a hop, each below its parent. A branch is indented where a message fanned out."""
    known, children = {row["id"] for row in rows}, dict[str | None, list[Document]]()
    for row in rows:
        parent = row["parent_message_id"]
        children.setdefault(parent if parent in known else None, []).append(row)
    waiting = [(row, 0) for row in reversed(children.get(None, []))]
    lines = []
    while waiting:
        row, depth = waiting.pop()
        turns = turns_of(row)
        said = brief(turns[-1].get("text", ""), 60) if turns else ""
        way = f"{'  ' * min(depth, 12)}{whole(row['from_path'])} -> {whole(row['to_path'])}"
        lines.append((way, said and f'"{said}"', dim(hop_keys(hop_of(row)))))
        following = children.get(row["id"], [])
        waiting += [(child, depth + (len(following) > 1)) for child in reversed(following)]
    yield from table(lines, "No message arrived anywhere.")
    for letter in dead:
        yield click.style(f"dead letter {letter['id']}: {death(letter)}", fg="red")


def death(letter: Document) -> str:
    way = f"{letter['sender_path']} -> {letter['resolved_target']}"
    if letter["error_code"] in ("no_route", "hive_no_route"):
        stuck = letter["sender_path" if letter["error_code"] == "no_route" else "resolved_target"]
        way = f"no edge from {stuck} fired"
    detail = f": {letter['detail']}" if letter.get("detail") else ""
    return brief(f"{letter['error_code']}, {way}{detail}", 300)


def usage_lines(usage: Document | None) -> Iterator[str]:
    if usage and usage["calls"]:
        tokens = f"{usage['tokens_prompt']:g} tokens in, {usage['tokens_completion']:g} out"
        yield dim(f"{counted(usage['calls'], 'model call')}, {tokens}, cost {usage['cost']:g}")
