"""A component's template: `{{p}}`, `{{&p}}`, `{{children}}` and `{{#if p}}…{{/if}}`.

A prop reaches the page unescaped only if the template asks for that and the schema says `html`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape

from attrs import frozen

from colony.cell import Invalid, Json, JsonObject, dumps

MAX_DEPTH = 64
GLASS = frozenset({"glass", "glass--thin", "glass--thick"})

_FORMS = "{{p}}, {{&p}}, {{children}} and {{#if p}}…{{/if}}"
_TAG = re.compile(r"(&|#if\s)?\s*([\w-]+)")
_CLASSES = re.compile(r"""(?<![\w-])class\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)


@frozen
class _Prop:
    name: str
    raw: bool


@frozen
class _If:
    name: str
    body: list[_Node]


@frozen
class _Children:
    pass


_Node = str | _Prop | _If | _Children


@frozen
class Template:
    nodes: list[_Node]

    @classmethod
    def parse(cls, source: str, schema: JsonObject) -> Template:
        """Raises `Invalid`."""
        blocks: list[list[_Node]] = [[]]
        at = 0
        while (start := source.find("{{", at)) >= 0:
            if (end := source.find("}}", start)) < 0:
                raise _fault(source, start, "a {{ is not closed")
            blocks[-1].append(source[at:start])
            tag, at = source[start + 2 : end].strip(), end + 2
            if tag == "/if":
                if len(blocks) == 1:
                    raise _fault(source, start, "{{/if}} closes nothing")
                blocks.pop()
            elif (node := _node(tag, schema)) is None:
                raise _fault(source, start, f"{source[start:at][:60]} is none of {_FORMS}")
            else:
                blocks[-1].append(node)
                if isinstance(node, _If):
                    blocks.append(node.body)
                if len(blocks) > MAX_DEPTH + 1:
                    raise _fault(source, start, f"more than {MAX_DEPTH} conditions are nested")
        if len(blocks) > 1:
            raise _fault(source, len(source), "an {{/if}} is missing")
        return cls([*blocks[0], source[at:]])

    def fill(self, props: JsonObject, limit: int) -> list[str] | None:
        """The HTML before, between and after the places of the children; `None` past `limit`."""
        parts: list[list[str]] = [[]]
        for piece in _pieces(self.nodes, props):
            if piece is None:
                parts.append([])
            elif (limit := limit - len(piece)) < 0:
                return None
            else:
                parts[-1].append(piece)
        return ["".join(part) for part in parts]

    @property
    def uses_glass(self) -> bool:
        found = _CLASSES.findall(" ".join(_literals(self.nodes)))
        return any(GLASS.intersection("".join(spellings).split()) for spellings in found)


def as_text(value: Json) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def _node(tag: str, schema: JsonObject) -> _Node | None:
    if tag == "children":
        return _Children()
    # Other template languages have an `else`; read as a prop, it would show both branches.
    if (match := _TAG.fullmatch(tag)) is None or (tag == "else" and tag not in schema):
        return None
    form, name = match.groups("")
    if form.startswith("#"):
        return _If(name, [])
    return _Prop(name, raw=form == "&" and schema.get(name) == "html")


def _fault(source: str, at: int, problem: str) -> Invalid:
    line, column = source.count("\n", 0, at) + 1, at - source.rfind("\n", 0, at)
    return Invalid("template", f"line {line}, column {column}: {problem}")


def _pieces(nodes: list[_Node], props: JsonObject) -> Iterator[str | None]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        elif isinstance(node, _Prop):
            text = as_text(props.get(node.name))
            yield text if node.raw else escape(text)
        elif isinstance(node, _Children):
            yield None
        elif (value := props.get(node.name)) is not False and value not in (None, "", [], {}):
            yield from _pieces(node.body, props)


def _literals(nodes: list[_Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        elif isinstance(node, _If):
            yield from _literals(node.body)
