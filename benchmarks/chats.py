"""How long 20 chats at once take on the assistant starter, beside one, with a model that takes 1 s.

    python -m benchmarks.chats [FOLDER]

FOLDER is what `colony init FOLDER --starter assistant` wrote, perhaps in an earlier release. It is
copied. Each chat runs from its message's arrival until its trace has settled.
"""

import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio

from benchmarks.measuring import judge
from tests.support.daemon import Daemon, run_colony
from tests.support.loopback import response
from tests.support.openai_server import completion, openai_server_thread
from tests.support.trees import says

CHATS = 20
ROUNDS = 5


async def slow_model(request, stream):
    await trio.sleep(1)
    return response(completion({"content": "Here is an answer."}))


def seconds(daemon, model, name, chats):
    def say(n):
        headers = {"channel": f"{name} {n}"}
        return daemon.post("/", says("Here is a question."), headers=headers, wait=80)["status"]

    model.requests.clear()
    start = time.perf_counter()
    with ThreadPoolExecutor(chats) as pool:
        assert set(pool.map(say, range(chats))) == {"settled"}
    assert len(model.requests) == chats
    return time.perf_counter() - start


def main(written):
    with tempfile.TemporaryDirectory() as folder, openai_server_thread(default=slow_model) as model:
        root = Path(folder, "assistant")
        if written:
            shutil.copytree(written, root)
        else:
            run_colony("init", root, "--starter", "assistant", check=True)
        with (root / ".env").open("a") as env:
            env.write(f"OPENROUTER_API_KEY=unused\nOPENROUTER_BASE_URL={model.url}\n")
        with Daemon(root) as daemon:
            seconds(daemon, model, "warm", CHATS)
            ratios = []
            for n in range(ROUNDS):
                one = seconds(daemon, model, f"one {n}", 1)
                many = seconds(daemon, model, f"many {n}", CHATS)
                print(f"one chat {one:5.2f} s    {CHATS} chats {many:5.2f} s")
                ratios.append(many / one)
    return judge(f"{CHATS} chats / one chat", ratios, at_most=2)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1] if len(sys.argv) > 1 else None))
