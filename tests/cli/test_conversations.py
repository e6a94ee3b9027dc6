"""`colony conversations`, against a real daemon."""

from tests.cli.conftest import Shell
from tests.support.daemon import Daemon
from tests.support.openai_server import calls, openai_server_thread
from tests.support.trees import cell, edge, hive, write_tree


def test_a_conversation_is_found_read_and_erased_with_its_reminder(tmp_path):
    remind = calls(("remind", {"text": "call back", "in_seconds": 3600}))
    with openai_server_thread(remind, "I will.", "Hello.") as model:
        pairs = ((".", "./agent"), ("./agent", "./model"), ("./agent", "./timer"))
        nodes = {
            "/": hive(*(edge(*pair, call=True) for pair in pairs)),
            "/agent": cell("agent"),
            "/model": cell("llm", model.params()),
            "/timer": cell("timer", {"schedules": []}),
        }
        with Daemon(write_tree(tmp_path, nodes)) as daemon:
            colony = Shell(daemon.api, daemon)
            colony("ask", "About A-17 \x1b[2J", "--channel", "one")
            colony("ask", "Hi", "--channel", "two")
            assert len(colony("conversations").splitlines()) == 2
            found = colony("conversations", "search", "a-17", "--since", "2020-01-01")
            assert "About A-17 \\x1b[2J" in found and "Hi" not in found
            assert "Nothing found" in colony("conversations", "search", "--until", "2020-01-01")
            assert "--before 2" in colony("conversations", "--limit", 1)
            chat = colony("conversations", "read", "one")
            assert 'remind({"text": "call back"' in chat and "/agent: I will." in chat
            assert "does not take" in colony(
                "conversations", "erase", "one", "--error", "x", code=2
            )
            colony("conversations", "erase", "one", input="n\n", code=1)
            assert "backups" in colony("conversations", "erase", "one", "--yes")
            assert "nothing is stored" in colony("conversations", "cancel", "one", code=1)
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"call back" in f.read_bytes()]
