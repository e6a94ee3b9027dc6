"""A document's bytes into passages.

As a program it reads a suffix and a document on stdin, and prints the passages or why it cannot.
That keeps it apart from the daemon, since an odd file can take any amount of time and memory.
"""

import io
import json
import resource
import sys
from collections.abc import Callable

from cells.knowledge import passages, pdf

MAX_MEMORY_BYTES = 2 * 1024**3
MAX_PASSAGES = 100_000


class Unreadable(Exception):
    """Its text says why, to follow the file's name."""


def _of_html(html: str) -> list[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for element in page(["script", "style", "nav", "template", "svg"]):
        element.decompose()
    converter = MarkdownConverter(
        heading_style="atx", strip=["a", "img"], escape_asterisks=False, escape_underscores=False
    )
    return passages.of_markdown(converter.convert_soup(page))


TEXTS: dict[str, Callable[[str], list[str]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), passages.of_markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), passages.of_text),
    **dict.fromkeys((".html", ".htm"), _of_html),
}


def read(suffix: str, content: bytes) -> list[str]:
    """Raises `Unreadable`. Blocks."""
    found = _read_pdf(content) if suffix == ".pdf" else _read_text(suffix, content)
    if len(found) > MAX_PASSAGES:
        raise Unreadable(f"it has more than {MAX_PASSAGES:,} passages; split it up")
    return found


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    suffix = sys.stdin.buffer.readline().decode().strip()
    try:
        frames = [{"passage": passage} for passage in read(suffix, sys.stdin.buffer.read())]
    except Unreadable as error:
        frames = [{"error": str(error)}]
    for frame in frames:
        line = json.dumps(frame, ensure_ascii=False)
        sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")


def _read_text(suffix: str, content: bytes) -> list[str]:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        if "\0" in text:
            raise Unreadable("it holds NUL bytes; save it as UTF-8 text")
        return TEXTS[suffix](text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"line {line} is not UTF-8; save it as UTF-8") from None
    except Unreadable:
        raise
    except Exception as error:  # One odd file must not crash the cell again and again.
        raise Unreadable(f"its parser failed with {type(error).__name__}") from None


def _read_pdf(content: bytes) -> list[str]:
    try:
        found = passages.of_sections(pdf.sections(content))
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise Unreadable(f"it is not a readable PDF: {cause[:200]}") from None
    if not found:
        raise Unreadable("it holds no text; a scan needs OCR first")
    return found
