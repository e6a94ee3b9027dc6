"""A PDF's text, in sections."""

import io
from collections.abc import Iterator
from typing import Any


def sections(content: bytes) -> Iterator[tuple[list[str], str]]:
    """A PDF knows its headings only from its outline. No section goes past the end of a page."""
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(content))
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
