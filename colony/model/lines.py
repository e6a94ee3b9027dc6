"""On which line of a JSON file a key stands, for the message about a fault."""

import re
from functools import lru_cache

from colony.model.json import without_comments

# Faults in a longer file, or under a longer key, go without their line.
MAX_BYTES = 1024 * 1024
MAX_KEY = 200

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?\s*:?|[\[\]{},]|[^\s\[\]{},"]+')


def line_of(content: bytes, key: str) -> int | None:
    """`key` is like `params.edges[1].to`. One that is missing gives the line of its parent."""
    lines = _lines(content) if len(content) <= MAX_BYTES else {}
    ends = (end for end in range(min(len(key), MAX_KEY), 0, -1) if key[end : end + 1] in ".[")
    return next((lines[key[:end]] for end in ends if key[:end] in lines), None)


@lru_cache(maxsize=1)  # The faults of one file come together.
def _lines(content: bytes) -> dict[str, int]:
    text = without_comments(content.decode("utf-8-sig", "replace"))
    parents: list[str] = []
    steps: list[str | int] = []
    lines, line, counted = dict[str, int](), 1, 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in "]}":
            del steps[-1:], parents[-1:]
            continue
        if word == ",":
            if steps and isinstance(steps[-1], int):
                steps[-1] += 1
            continue
        here = ""
        if steps:
            if word.endswith(":"):
                steps[-1] = word[1 : word.rfind('"')][: MAX_KEY + 1]
            step = f"[{steps[-1]}]" if isinstance(steps[-1], int) else f".{steps[-1]}"
            here = (parents[-1] + step)[: MAX_KEY + 2]
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        lines.setdefault(here[1:], line)
        if word in "[{":
            parents.append(here)
            steps.append(0 if word == "[" else "")
    return lines
