"""The assistant starter, unedited, with many chats at once."""

import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.daemon import Daemon, run_colony
from tests.support.openai_server import openai_server_thread, together
from tests.support.trees import says

CHATS = range(20)


def animals(request, *roles):
    texts = (m["content"] for m in request.json["messages"] if m["role"] in roles)
    return set(re.findall(r"animal\d+x", " ".join(texts)))


def test_twenty_chats_overlap_and_each_has_its_own_history_and_memory(tmp_path):
    def say_all(text):
        def say(n):
            headers = {"channel": f"chat {n}"}
            return daemon.post("/", says(text.format(n=n)), headers=headers, wait=60)["status"]

        model.requests.clear()
        model.default = together(len(CHATS), lambda r: f"So, {animals(r, 'user').pop()}.")
        with ThreadPoolExecutor(len(CHATS)) as pool:
            assert set(pool.map(say, CHATS)) == {"settled"}

    root = tmp_path / "assistant"
    run_colony("init", root, "--starter", "assistant", check=True)
    with openai_server_thread() as model:
        with (root / ".env").open("a") as env:
            env.write(f"OPENROUTER_API_KEY=unused\nOPENROUTER_BASE_URL={model.url}\n")
        with Daemon(root) as daemon:
            # The memory is shared, so each chat's query is one that only one record matches.
            for n in CHATS:
                model.default = "Noted."
                daemon.post("/", says(f"topic{n}x animal{n + 100}x"), wait=60)
            say_all("animal{n}x")
            say_all("topic{n}x")
            assert daemon.get("/colony/dead_letters")["dead_letters"] == []
    found = {
        request.json["messages"][-1]["content"]: [
            animals(request, role) for role in ("user", "assistant", "system")
        ]
        for request in model.requests
    }
    assert found == {
        f"topic{n}x": [{f"animal{n}x"}, {f"animal{n}x"}, {f"animal{n + 100}x"}] for n in CHATS
    }
