"""`knowledge` with a `folder`."""

import io

import pytest
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from cells.knowledge import documents, entries, folder, passages, reader
from tests.cells.knowledge_support import knowledge, until


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "POLL_SECONDS", 0.02)
    (path := tmp_path / "main/cell/docs").mkdir(parents=True)
    return path


def pdf(*lines, outline=()):
    def named(**members):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in members.items()})

    writer, content, file = PdfWriter(), StreamObject(), io.BytesIO()
    page = writer.add_blank_page(600, 800)
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page[NameObject("/Resources")] = named(Font=named(F=font))
    shown = " ".join(f"({line}) Tj 0 -20 Td" for line in lines)
    content.set_data(f"BT /F 12 Tf 50 700 Td {shown} ET".encode())
    page.replace_contents(content)
    for title in outline:
        writer.add_outline_item(title=title, page_number=0)
    writer.write(file)
    return file.getvalue()


def test_a_passage_starts_with_its_headings():
    text = "--- \ntitle: T\n--- \n# A\n## B\none\n```\n# code\n```\n## Closed\n\nC\n=\ntwo"
    assert passages.of_markdown(text) == [
        "title: T",
        "A > B\n\none\n```\n# code\n```",
        "A > Closed",
        "C\n\ntwo",
    ]


@pytest.mark.parametrize("unit", ["A short sentence. ", "word ", "字", "一句话。", "a\n\n"])
def test_long_text_is_cut_without_loss(unit):
    pieces = passages.of_text(unit * 3000)
    assert max(map(len, pieces)) <= passages.MAX_CHARS
    assert "".join("".join(pieces).split()) == "".join(unit.split()) * 3000
    assert all(piece.endswith(unit.strip()) for piece in pieces)


async def test_a_long_document_is_parsed_outside_the_daemon(tmp_path, docs, monkeypatch):
    monkeypatch.setattr(reader, "MAX_PASSAGES", 0)  # in this process, and so not in a child
    monkeypatch.setattr(entries, "_ROWS_AT_ONCE", 10)
    filler = "".join(f"Sentence {n}. " for n in range(documents.MAX_INLINE_BYTES // 10))
    (docs / "long.md").write_text(f"{filler}\n\n# Returns\n\nWithin thirty days.")
    (docs / "short.md").write_text("Shipping is free.")
    async with knowledge(tmp_path, folder="docs") as cell:
        await until(cell.trouble)
        assert "short.md (it has more than 0 passages" in cell.trouble()
        [hit] = await cell.search("return")
        assert hit["text"] == "Returns\n\nWithin thirty days."


async def test_each_format_is_read_and_each_bad_file_is_named(tmp_path, docs):
    (docs / "sub").mkdir()
    (docs / "sub/a.MD").write_bytes("\ufeff# Returns\r\n\r\nWithin thirty days.\r\n".encode())
    (docs / "b.txt").write_text("Shipping is free.")
    (docs / "c.html").write_text("<script>hidden</script><h1>Hours</h1><p>Tue &amp; Wed</p>")
    (docs / "d.pdf").write_bytes(pdf("Warranty", "Two years.", outline=["Warranty"]))
    (docs / "logo.png").write_bytes(b"\x89PNG")
    (docs / ".draft.md").write_text("hidden")
    (tmp_path / "private.txt").write_text("hidden")
    (docs / "link.txt").symlink_to(tmp_path / "private.txt")
    (docs / "broken.pdf").write_bytes(b"%PDF-1.4 no")
    (docs / "latin.txt").write_bytes(b"ok\ncaf\xe9")
    (docs / "deep.html").write_text("<div>" * 3000)
    (docs / "word.docx").write_bytes(b"PK")
    async with knowledge(tmp_path, folder="docs") as cell:
        await until(cell.trouble)
        for query, source, text in (
            ("return?", "sub/a.MD", "Returns\n\nWithin thirty days."),
            ("shipping", "b.txt", "Shipping is free."),
            ("hours", "c.html", "Hours\n\nTue & Wed"),
            ("years", "d.pdf", "Warranty\n\nTwo years."),
        ):
            assert [(h["source"], h["text"]) for h in await cell.search(query)] == [(source, text)]
        assert await cell.search("hidden") == []
        for named in (
            "broken.pdf (",
            "latin.txt (line 2",
            "word.docx (",
            "deep.html (",
            "link.txt (",
        ):
            assert named in cell.trouble()
        assert "logo" not in cell.trouble()
        assert (await cell.ask("remember", texts=["x"])).hop["error_code"] == "invalid_input"

        (docs / "latin.txt").write_text("café")
        for name in ("broken.pdf", "word.docx", "deep.html", "link.txt"):
            (docs / name).unlink()
        await until(lambda: not cell.trouble())
        assert await cell.sources("cafe") == ["latin.txt"]


async def test_changes_are_followed_also_those_made_while_the_colony_was_down(tmp_path, docs):
    async def found(query, *sources):
        async def check():
            return await cell.sources(query) == list(sources)

        await until(check)

    (docs / "a.md").write_text("apples")
    async with knowledge(tmp_path, folder="docs") as cell:
        assert await cell.sources("apples") == ["a.md"]
        (docs / "a.md").write_text("lemons")
        await found("lemons", "a.md")
        assert await cell.sources("apples") == []
        (docs / "a.md").rename(docs / "b.md")
        await found("lemons", "b.md")
    (docs / "b.md").unlink()
    (docs / "c.md").write_text("lemons")
    async with knowledge(tmp_path) as cell:
        assert await cell.sources("lemons") == ["c.md"]
        docs.rename(docs.with_name("moved"))
        await found("lemons")
        await until(lambda: "cannot read in docs: the folder" in cell.trouble())
