"""On which line of a JSON file a key stands, for the message about a fault."""

import re

from colony.model.json import without_comments

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"\s*:?|[\[\]{},]|[^\s\[\]{},"]+')


def line_of(content: bytes, key: str) -> int | None:
    """`key` is like `params.edges[1].to`. One that is missing gives the line of its parent."""
    text = without_comments(content.decode("utf-8-sig", "replace"))
    steps: list[str | int] = []
    best, longest = None, 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in "]}":
            del steps[-1:]
            continue
        if word == ",":
            if steps and isinstance(steps[-1], int):
                steps[-1] += 1
            continue
        if word.endswith(":") and steps:
            steps[-1] = word[1 : word.rfind('"')]
        here = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps)[1:]
        if len(here) > longest and key.startswith(here) and key[len(here) :][:1] in ".[":
            best, longest = token.start(), len(here)
        if word in "[{":
            steps.append(0 if word == "[" else "")
    return None if best is None else text.count("\n", 0, best) + 1
