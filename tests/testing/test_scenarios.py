from pathlib import Path

import pytest
import structlog
from click.testing import CliRunner

from colony.cli.test import command
from colony.testing.reading import load

MANUAL = (Path(__file__).parents[2] / "docs/testing.md").read_text()
SHELF = """\
root: null
now: 2031-01-01T00:00:00Z
steps:
  - apply: {diff: {add_nodes: [{name: shelf, template: shelf}]}}
  - name: unwired
    send: {to: /shelf, call: {operation: select, table: rows, columns: [id]}}
"""


@pytest.fixture
def play(tmp_path, monkeypatch):
    def run(text, *flags):
        Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(command, ["s.yaml", *flags], catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    logging = structlog.get_config()
    yield run
    structlog.configure(**logging)


def test_the_manuals_scenario_passes_as_windows_saves_it(play):
    text = MANUAL.split("```yaml\n")[2].split("```")[0]
    result = play("\ufeff" + text.replace("\n", "\r\n"))
    assert result.exit_code == 0, result.output
    assert result.output.count("ok  ") == 3


def test_a_value_is_what_it_looks_like(tmp_path):
    file = tmp_path / "values.yaml"
    file.write_text(
        '[no, 0042, 8:30, 2031-01-01, 1e3, -7, True, ~, "\\ud83d\\ude00", {<<: {a: 1}}]'
    )
    assert load(file)[1] == [
        *("no", "0042", "8:30", "2031-01-01", 1000.0, -7, True, None, "😀", {"a": 1})
    ]


def test_an_unexpected_dead_letter_fails_with_line_and_trace(play):
    result = play(SHELF)
    assert result.exit_code == 1
    assert (
        "FAIL s.yaml:5: unwired: expected the dead letters [], found ['no_route']" in result.output
    )
    assert "@external -> /shelf" in result.output


@pytest.mark.parametrize(
    ("more", "status", "shown"),
    [
        ("    path: [/shelf]\n  - restart: true\n  - advance: 1.5h\n", 0, "s.yaml:10: advance"),
        ("    expect: [{to: /shelf, count: 2}]\n", 1, "expected 2 matching"),
        ("    expect: [{to: /shelf, route: x}]\n", 1, "but for route: @external -> /shelf"),
        ("    path: [/shelf, /]\n", 1, "nothing arrived at / after /shelf"),
        ("  - script: {/shelv: [x]}\n", 1, "s.yaml:8: script: there is no cell at /shelv"),
        ("  - {apply: bad.json, rejected: schema}\n", 0, "s.yaml:8: apply"),
        ("  - {apply: bad.json, rejected: edge_schema}\n", 1, "expected edge_schema"),
        ("  - apply: absent.json\n", 2, "absent.json: cannot be read"),
    ],
)
def test_steps_pass_and_fail(play, more, status, shown):
    Path("bad.json").write_text('{ // a typo\n\t"diff": {"add_node": []}\n}')
    result = play(f"{SHELF}    dead_letters: [no_route]\n{more}")
    assert (result.exit_code, shown in result.output) == (status, True), result.output


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            SHELF + "    expcet: []\n",
            "s.yaml:7: steps[1].expcet: unknown key. Did you mean 'expect'",
        ),
        (SHELF + "    send: {}\n", "s.yaml:7: send is given twice"),
        (SHELF + "    restart: true\n", "s.yaml:5: steps[1]: give exactly one of"),
        (SHELF + "  - expect: [{to: /}]\n", "s.yaml:7: steps[2]: give exactly one of"),
        (SHELF + "  - advance: soon\n", "s.yaml:7: steps[2].advance: expected a number"),
        (SHELF + "  - advance: .inf\n", "s.yaml:7: steps[2].advance"),
        (SHELF + "  - send: {text: 42}\n", "send.text: expected text (put it in quotes)"),
        (SHELF + "  - send: {hop: {a: !!binary aGk=}}\n", "s.yaml:7: "),
        (SHELF + "  - send: {hop: {a: 1e999}}\n", "s.yaml:7: JSON has no such value"),
        (SHELF + "  - send: {hop: &a {a: *a}}\n", "s.yaml:7: "),
        (SHELF + '  - send: {text: "\\ud83d"}\n', "s.yaml:7: this value cannot be read"),
        (SHELF + "  - send: {hop: {a: 99999999999999999999999}}\n", "too long a number"),
        (SHELF + "  - send: {text: [\n", "s.yaml:8: "),
        (SHELF.replace("2031-01-01T", "noon "), "s.yaml:2: now: expected a time"),
        (SHELF.replace("null", "elsewhere"), "elsewhere: cannot be read"),
        (SHELF.encode("utf-16"), "s.yaml: is not UTF-8"),
        ("", "s.yaml:1: expected a mapping"),
        ("steps: []", "s.yaml:1: steps: "),
    ],
)
def test_a_faulty_file_is_refused_by_place_and_cause(play, text, shown):
    result = play(text)
    assert (result.exit_code, shown in result.output) == (2, True), result.output
    assert "ok  " not in result.output
