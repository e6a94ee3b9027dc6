"""The `support` starter, from `colony init` on, with a real model behind it.

The model is too small to choose a tool. This shows that the server takes the agent's prompt,
tools and thread, and that the agent and the chat take what comes back.
"""

import json

import openai
import pytest

from colony.cli.init import write_starter
from tests.support.daemon import Daemon
from tests.support.trees import write_json

pytestmark = pytest.mark.timeout(1200)


def test_the_starter_holds_a_conversation(llama, tmp_path):
    write_starter("support", tmp_path)
    env = {"BASE_URL": llama["base_url"], "MODEL": llama["model"], "API_KEY": llama["api_key"]}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
    config = json.loads((path := tmp_path / "main/model/config.json").read_text())
    config["params"] |= {"temperature": 0, "max_tokens": 12, "external_timeout_ms": 600_000}
    write_json(path, config)

    def say(text, **keys):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(model="chat", messages=messages, user="ann", **keys)

    with Daemon(tmp_path) as daemon:
        client = openai.OpenAI(
            base_url=str(daemon.http.base_url.join("/chat/v1")),
            api_key="none",
            max_retries=0,
            default_headers={"X-Conversation-Id": "first"},
        )
        first = say("Hello!")
        print(f"\n{first.choices[0].message.content!r} {first.usage}")
        assert first.choices[0].message.content and first.usage.completion_tokens > 0

        chunks = say("Where is my order A7?", stream=True)
        second = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        print(repr(second))
        assert second
        rows = daemon.get("/colony/trace", limit=1000)["trace"]
        answers = [json.loads(row["headers_json"]) for row in rows if row["from_path"] == "/model"]
        prompts = [answer["hop"]["tokens_prompt"] for answer in answers]
        assert first.usage.prompt_tokens == prompts[0] < prompts[-1]
        ledger = daemon.get("/colony/ledger", group_by="context.user_id")["ledger"]["messages"]
        assert ledger["by_context.user_id"]["chat:ann"]["tokens_prompt"] == sum(prompts)
