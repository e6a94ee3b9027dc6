"""Erasing a person reaches every built-in type that keeps their words."""

from tests.cells.chat_support import contents, post, said
from tests.support.colony import boot
from tests.support.daemon import serve
from tests.support.openai_server import calls, openai_server
from tests.support.trees import cell, edge, hive, write_tree
from tests.surface.test_conversations import SECRET, files_with


async def test_a_person_is_gone_from_the_chat_the_agent_and_its_memory(tmp_path):
    remember = calls(("memory_remember", {"texts": [f"Ann lives in {SECRET}"]}))
    async with openai_server(remember, "Noted.", "Hello.") as model:
        pairs = (("./chat", "./agent"), ("./agent", "./model"), ("./agent", "./memory"))
        nodes = {
            "/": hive(*(edge(*pair, call=True) for pair in pairs)),
            "/chat": cell("chat", {"mount": "chat"}),
            "/agent": cell("agent"),
            "/model": cell("llm", model.params()),
            "/memory": cell("knowledge", {"per": "context.user_id"}),
        }
        async with boot(write_tree(tmp_path, nodes)) as colony, serve(colony) as http:
            assert said(await post(http, f"I live in {SECRET}. " * 20, "a", user="ann")) == "Noted."
            assert said(await post(http, "Hi", "b", user="bob")) == "Hello."
            found = (await http.get("/colony/conversations", params={"text": SECRET})).json()
            whose = {"user_id": found["turns"][0]["user_id"]}

            outcome = (await http.post("/colony/conversations/erase", json=whose)).json()

            assert outcome["erased"].keys() >= {"/chat", "/agent", "/memory"}
            assert files_with(tmp_path, SECRET) == []
            kept = await http.get("/chat/conversations/b", params={"user": "bob"})
            assert contents(kept) == ["Hi", "Hello."]
