"""A page's template: `Invalid`, or HTML in which a prop is text and every element is closed."""

import re

from cells.web.markup import contain
from cells.web.template import Template
from colony.cell import Invalid
from tests.fuzz.target import Target, encoded, text_of

SCHEMA = {"a": "text", "h": "html"}
HOSTILE = "\ud800<\"'&{{a}}>\ud801"  # No input decodes to a surrogate.
ESCAPED = "&lt;&quot;&#x27;&amp;{{a}}&gt;"


def check(data):
    source = text_of(data)
    try:
        template = Template.parse(source, SCHEMA)
    except Invalid as error:
        assert re.search(r"line \d+, column \d+", str(error))
        return False
    props = {"a": HOSTILE, "h": "<b>", "n": 0}
    parts = template.fill(props, 10**6)
    assert set(re.findall("\ud800(.*?)\ud801", "".join(parts))) <= {ESCAPED}
    assert "{{" in source or parts == [source]
    size = sum(map(len, parts))
    assert template.fill(props, size) == parts
    assert size == 0 or template.fill(props, size - 1) is None
    assert isinstance(template.uses_glass, bool)
    assert len(contain(parts, "id", [])) == len(parts)
    closed = contain(parts, None, [])
    assert contain(closed, None, []) == closed
    return True


TARGET = Target(
    check,
    encoded(
        '<div class="glass {{a}}">{{#if a}}<p>{{&a}}{{&h}}{{/if}}{{children}}</div>',
        "<form><input value='{{ a }}'/><!-- c --><svg><path/></svg><textarea>{{n}}</textarea>",
        "<script><!-- <script> --></script>{{#if x}}{{#if n}}a{{/if}}{{/if}}",
    ),
    [*"<>/\"'= \0", "{{", "}}", "{{a}}", "{{#if a}}", "{{/if}}", "{{children}}", "<!--", "<b>"],
)
