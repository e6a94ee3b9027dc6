"""A `config.json`: a config or `Faults`, the same with comments, a BOM and CRLF as without."""

import codecs
import json

from colony.model.config import graph_edges, ignored_entries, parse_config
from colony.model.faults import Faults, dotted, parse_object
from colony.model.lines import line_of
from tests.fuzz.mutations import WORDS
from tests.fuzz.target import Target, encoded
from tests.mutation.test_refusals import DESK, NEEDS_HOP, UNSET
from tests.mutation.world import ENV, ref
from tests.support.trees import cell


def check(data):
    try:
        document = parse_object(data)
    except Faults:
        line_of(data, "cell.type")
        return False
    lines = json.dumps(document, indent=1).split("\n")
    saved = ' /* a " // */ // b " /*\r\n'.join(lines).encode()
    assert parse_object(codecs.BOM_UTF8 + saved) == document
    try:
        config = parse_config(document, ENV)
    except Faults as error:
        assert error.violations
        for violation in error.violations:
            assert 1 <= (line_of(saved, dotted(violation.pointer)) or 1) <= len(lines)
        return False
    assert config.document == document
    graph_edges(config)
    ignored_entries(config)
    return True


TARGET = Target(
    check,
    encoded(
        *[DESK, NEEDS_HOP, UNSET, ref("pair", override_params={"a": {"size": 2}})],
        cell(
            "llm", {"key": "${TOKEN}"}, order_by="context.id", approve=True, retry={"attempts": 2}
        ),
        cell("code", offers={"tools": [{"name": "f", "description": "d", "parameters": {}}]}),
        '// why\n{"cell": /* a */ {"type": "hive"},\n "params": {"a": "http://x/*\\""}}',
    ),
    [*WORDS, "//", "/*", "*/", '"', "\\", "\n", "retry", "offers", "provenance", "emits"],
)
