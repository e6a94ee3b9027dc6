import trio

from tests.support.colony import boot_cell
from tests.support.trees import cell, tool_call


def editor(base):
    return boot_cell(base / "root", cell("edit", {"base_path": str(base)}))


def replace(find, by, **more):
    return {"op": "find_replace", "path": "f", "find": find, "replace": by, **more}


def insert(line, content, **more):
    return {"op": "insert_at_line", "path": "f", "line": line, "content": content, **more}


async def test_edit_changes_only_what_it_names(tmp_path):
    async with editor(tmp_path) as colony:
        for before, call, after, changed in [
            ("aaa.a", replace("aa", "é"), "éa.a", 1),
            ("\ufeffa.\r\nb.\r\n", replace(".", "", expected_matches=2), "\ufeffa\r\nb\r\n", 2),
            ("a\r\nb\r\nc", replace("a\nb", "x\ny\\1"), "x\r\ny\\1\r\nc", 1),
            ("a\r\nb\r\n", replace("b", "x\ny"), "a\r\nx\r\ny\r\n", 1),
            ("a\r\nb\r\n", replace("\nb", ""), "a\r\n", 1),
            ("a\r\nb a\nb", replace("a\nb", "x\ny"), "x\r\ny x\ny", 2),
            ("a\r\nb\r\n", replace("\r\n", "\n"), "a\nb\n", 2),
            ("a\r\nb\r\n", insert(2, "x\ny"), "a\r\nx\r\ny\r\nb\r\n", 1),
            ("a\nb\n", insert(2, "x"), "a\nx\nb\n", 1),
            ("a\nb\n", insert(3, "x\n"), "a\nb\nx\n", 1),
            ("a\nb", insert(3, "x"), "a\nbx\n", 1),
            ("", insert(1, "x"), "x\n", 1),
            ("a\n", insert(1, ""), "a\n", 1),
            ("\ufeffa\r\n", insert(1, "x\r\n"), "\ufeffx\r\na\r\n", 1),
            ("a\x0cb\u2028c\nd", insert(2, "x"), "a\x0cb\u2028c\nx\nd", 1),
        ]:
            (tmp_path / "f").write_bytes(before.encode())
            reply = await colony.call(tool_call(call))
            assert (tmp_path / "f").read_bytes().decode() == after
            assert reply.json == {"matches_changed" if "find" in call else "inserted": changed}
            hop = {"operation": call["op"], "matches_changed": changed, "bytes": len(reply.text)}
            assert hop.items() < reply.hop.items()


async def test_each_fault_has_its_code_and_changes_nothing(tmp_path):
    (tmp_path / "f").write_bytes(b"a\r\na\r\n")
    (tmp_path / "binary").write_bytes(b"a\xff")
    async with editor(tmp_path) as colony:
        for call, code, text in [
            (replace("z", ""), "pattern_not_found", "not found in f"),
            (
                replace("a", "", expected_matches=3),
                "unexpected_match_count",
                "3 matches in f, found 2",
            ),
            (insert(4, "x"), "invalid_input", "has 2 lines"),
            (replace("a", "", path="nope"), "not_found", "nope"),
            (replace("a", "", path="root"), "not_a_file", "root"),
            (replace("a", "", path="../f"), "path_outside_boundary", "../f"),
            (replace("a", "", path="binary"), "io_error", "not UTF-8 at byte 1"),
        ]:
            reply = await colony.call(tool_call(call))
            hop = {"error_code": code, "operation": call["op"], "matches_changed": 0}
            assert hop.items() < reply.hop.items()
            assert text in reply.text
        for call in (
            replace("", "x"),
            replace("a", None),
            insert(0, "x"),
            insert(1, "x", expected_matches=1),
        ):
            hop = (await colony.call(tool_call(call))).hop
            assert (hop["error_code"], hop["operation"]) == ("invalid_input", "unknown")
            assert "matches_changed" not in hop
    assert (tmp_path / "f").read_bytes() == b"a\r\na\r\n"


async def test_edits_at_the_same_time_lose_nothing(tmp_path):
    (tmp_path / "f").touch()
    async with editor(tmp_path) as colony, trio.open_nursery() as nursery:
        for number in range(24):
            nursery.start_soon(colony.call, tool_call(insert(1, str(number))))
    assert sorted(map(int, (tmp_path / "f").read_text().split())) == list(range(24))
