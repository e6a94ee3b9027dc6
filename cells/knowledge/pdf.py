"""A program that reads a PDF on stdin and prints its sections, or why it cannot.

It runs apart from the daemon, because a damaged file can take any amount of time and memory.
"""

import io
import json
import resource
import sys
from collections.abc import Iterator
from typing import Any

from pypdf import PdfReader

MAX_MEMORY_BYTES = 2 * 1024**3


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        reader = PdfReader(io.BytesIO(sys.stdin.buffer.read()))
        for section in _sections(reader):
            _say({"section": section})
    except Exception as error:
        _say({"error": str(error) or type(error).__name__})


def _sections(reader: PdfReader) -> Iterator[tuple[list[str], str]]:
    """A PDF knows its headings only from its outline. No section goes past the end of a page."""
    starts: dict[tuple[int | None, str], list[str]] = {}
    for trail, item in _outline(reader.outline, []):
        starts[reader.get_destination_page_number(item), trail[-1]] = trail
    headings: list[str] = []
    for number, page in enumerate(reader.pages):
        lines: list[str] = []
        for line in page.extract_text().splitlines():
            if heading := starts.pop((number, line.strip()), None):
                if lines:
                    yield headings, "\n".join(lines)
                headings, lines = heading, []
            else:
                lines.append(line)
        if lines:
            yield headings, "\n".join(lines)


def _outline(items: list[Any], above: list[str]) -> Iterator[tuple[list[str], Any]]:
    trail = above
    for item in items:
        if isinstance(item, list):
            yield from _outline(item, trail)
        else:
            trail = [*above, str(item.title).strip()]
            yield trail, item


def _say(frame: object) -> None:
    sys.stdout.buffer.write(json.dumps(frame, ensure_ascii=False).encode(errors="replace") + b"\n")
