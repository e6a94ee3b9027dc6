"""One object's HTML, made fit to stand beside that of others.

It closes what it opens and nothing else, so that its faults stay its own. And if it holds
something that a user can type in or focus, its outer elements name the object, so that a client
keeps that state with the object. Any other HTML comes out as it went in.
"""

import re
from collections import Counter
from hashlib import blake2s
from html import escape

# The official LiveView client matches elements by this attribute too.
MARK = "data-phx-id"

_CHILDREN = "\0"
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
_END_OPTIONAL = re.compile(
    "body|caption|colgroup|dd|dt|head|html|li|optgroup|option|p|rp|rt|tbody|td|tfoot|th|thead|tr"
)
_SHAPE = re.compile("circle|ellipse|g|image|line|path|polygon|polyline|rect|stop|svg|text|use")
_TEXT_ONLY = re.compile("iframe|noembed|noframes|noscript|script|style|textarea|title|xmp")
_STATEFUL = re.compile(
    r"<(?:form|input|textarea|select|button|details|dialog|a|audio|video|iframe)[\s/>]"
    r"|\s(?:contenteditable|tabindex|phx-)",
    re.IGNORECASE,
)
# After the tokenizer of the HTML standard. Each form also ends with the input, so none backtracks.
_TOKEN = re.compile(
    r"""<!--(?:-?>|.*?(?:--!?>|(?P<open_comment>\Z)))
    | <(?P<end>/?)(?P<name>[a-z][^\s/>]*+)
      (?P<attributes>(?:[\s/]*+[^\s/>][^\s/>=]*+(?:\s*+=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))?)*+)
      (?P<slash>[\s/]*+)(?:>|(?P<cut>\Z))
    | <(?:[!?/][^>]*+>|(?P<rest>[!?/][^>]*+|)\Z)""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII,
)


def contain(parts: list[str], id_: str | None, children: list[str]) -> list[str]:
    """`parts` lie around the places of `children`. Without `id_`, nothing is marked."""
    html = _CHILDREN.join(part.replace(_CHILDREN, "\ufffd") for part in parts)
    stateful = _STATEFUL.search(html) or any(MARK in child for child in children)
    owner = blake2s(id_.encode(), digest_size=6).hexdigest() if id_ and stateful else None
    return _Writer(owner).rewrite(html).split(_CHILDREN)


class _Writer:
    def __init__(self, owner: str | None) -> None:
        self._owner = owner
        self._out: list[str] = []
        self._stack: list[str] = []
        self._open: Counter[str] = Counter()
        self._marked: Counter[str] = Counter()
        self._depth = 0  # of the open elements that only their end tag closes

    def rewrite(self, html: str) -> str:
        at = 0
        while token := _TOKEN.search(html, at):
            self._out.append(html[at : token.start()])
            at, name = token.end(), (token["name"] or "").lower()
            unfinished = token["cut"] is not None or token["rest"] is not None
            # End tags are added and dropped, and the children's place must be neither.
            has_children = _CHILDREN in (token[0] if token["end"] else name)
            if unfinished or name == "plaintext" or has_children:
                self._out.append(escape(token[0]))
            elif not name:
                self._out.append(token[0] if token["open_comment"] is None else f"{token[0]}-->")
            elif token["end"]:
                self._end(name, token[0])
            elif self._start(name, token) and _TEXT_ONLY.fullmatch(name):
                at = self._text(name, html, at)
        self._out.append(html[at:])
        while self._stack:
            self._close()
        return "".join(self._out)

    def _start(self, name: str, token: re.Match[str]) -> bool:
        """Returns whether the element stays open."""
        tag = token[0]
        if self._owner and not self._depth:
            self._marked[name] += 1
            head = f"<{token['name']}{token['attributes']}"
            head += '""' if head.rstrip().endswith("=") else ""
            tag = (
                f'{head} {MARK}="{self._owner}-{escape(name)}{self._marked[name]}"{token["slash"]}>'
            )
        self._out.append(tag)
        foreign = _SHAPE.fullmatch(name) or self._open["svg"] or self._open["math"]
        if _VOID.fullmatch(name) or (foreign and token["slash"].endswith("/")):
            return False
        self._stack.append(name)
        self._open[name] += 1
        self._depth += not _END_OPTIONAL.fullmatch(name)
        return True

    def _text(self, name: str, html: str, start: int) -> int:
        """The inside of an element in which no tag counts but its own end tag."""
        found = re.compile(rf"</{name}[\s/>]", re.IGNORECASE | re.ASCII).search(html, start)
        end = found.start() if found else len(html)
        text = html[start:end]
        if name == "script" and re.search(r"(?i)<script[\s/>]", _last_comment(text)):
            text += "-->"  # Else the browser would pass over the end tag.
        self._out.append(text)
        return end

    def _end(self, name: str, tag: str) -> None:
        if self._open[name]:
            while self._stack[-1] != name:
                self._close()
            self._close(tag)
        elif _VOID.fullmatch(name):
            self._out.append(tag)
        elif self._out[-1].endswith("<"):  # With this tag dropped, it would open a new one.
            self._out[-1] = f"{self._out[-1][:-1]}&lt;"

    def _close(self, tag: str | None = None) -> None:
        name = self._stack.pop()
        self._open[name] -= 1
        self._depth -= not _END_OPTIONAL.fullmatch(name)
        self._out.append(tag or ("" if _END_OPTIONAL.fullmatch(name) else f"</{name}>"))


def _last_comment(script: str) -> str:
    """What follows a `<!--` that is not closed."""
    return script.rpartition("-->")[2].partition("<!--")[2]
