"""A document's text, cut along its headings. Each passage starts with the headings above it."""

import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt

# About 250 tokens of English, which is what small embedding models read.
MAX_CHARS = 1000
MAX_HEADING_CHARS = 100

# The headings from the outermost inwards, and the text under the last of them.
Section = tuple[list[str], str]

_FRONT_MATTER = re.compile(r"\A--- *\n(\w+:.*?\n)--- *\n", re.DOTALL)
_BREAKS = tuple(map(re.compile, (r"\n\s*\n", r"[.!?]\s|[。！？]", r"\n", r"\s")))


def of_text(text: str) -> list[str]:
    return of_sections([([], text)])


def of_markdown(text: str) -> list[str]:
    return of_sections(_sections(_FRONT_MATTER.sub(r"\1\n", text)))


def of_sections(sections: Iterable[Section]) -> list[str]:
    passages = []
    for headings, text in sections:
        trail = " > ".join(heading[:MAX_HEADING_CHARS] for heading in headings)
        passages += [f"{trail}\n\n{piece}".strip() for piece in _pieces(text)]
    return [passage for passage in passages if passage]


def _sections(text: str) -> Iterator[Section]:
    tokens, lines = MarkdownIt().disable("inline").parse(text), text.split("\n")
    above: dict[str, str] = {}  # by tag, such as h2
    start = 0
    for number, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            body = "\n".join(lines[start : token.map[0]])
            kept = {tag: title for tag, title in above.items() if tag < token.tag}
            # A heading with nothing under it is a passage, unless it heads the next one too.
            if body.strip() or kept != above:
                yield [*above.values()], body
            above, start = kept | {token.tag: tokens[number + 1].content}, token.map[1]
    yield [*above.values()], "\n".join(lines[start:])


def _pieces(text: str) -> Iterator[str]:
    """Cuts at a paragraph if it can, or else at a sentence, a line or a word."""
    text, start = text.strip(), 0
    while len(text) - start > MAX_CHARS:
        least, most = start + MAX_CHARS // 4, start + MAX_CHARS
        ends = ([found.end() for found in kind.finditer(text, least, most)] for kind in _BREAKS)
        end = next(filter(None, ends), [most])[-1]
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()
