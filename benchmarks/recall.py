"""How much of a question's evidence a `knowledge` cell finds among its first ten results.

Run from the repository's root: python -m benchmarks.recall FILE [--model NAME]

FILE has a conversation a line: `turns` with `id` and `text`, and `questions` with `question` and
the ids of its `evidence`. Each turn is remembered as one text. The targets are for conversations
26, 41, 43, 47 and 49 of LoCoMo (Maharana et al., ACL 2024), without its adversarial questions.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import trio

from benchmarks.measuring import judge, quiet_logs
from tests.cells.knowledge_support import knowledge, until

# The weights of the ranking were chosen on the first two of those conversations.
TUNED_ON = 2
BATCH = 100


async def shares(memory, conversation, user):
    """For each question, the share of its evidence that is found."""
    turns, entry_of = conversation["turns"], {}
    for start in range(0, len(turns), BATCH):
        batch = turns[start : start + BATCH]
        ids = await memory.remember(*(turn["text"] for turn in batch), user=user)
        entry_of |= {turn["id"]: id_ for turn, id_ in zip(batch, ids, strict=True)}

    async def whole():
        return "degraded" not in (await memory.ask("search", user, query="probe")).hop

    await until(whole, patience=1800)
    found = []
    for asked in conversation["questions"]:
        reply = await memory.ask("search", user, query=asked["question"], limit=10)
        if "degraded" in reply.hop:
            sys.exit(reply.hop["degraded"])
        hits = {hit["id"] for hit in reply.json}
        found.append(statistics.mean(entry_of.get(turn) in hits for turn in asked["evidence"]))
    return found


async def measure(conversations, **params):
    with tempfile.TemporaryDirectory() as root:
        params |= {"per": "context.user_id", "embedding_timeout_ms": 60_000}
        async with knowledge(Path(root), **params) as memory:
            return [await shares(memory, one, f"u{n}") for n, one in enumerate(conversations)]


def report(name, found, at_least):
    if held_out := [share for one in found[TUNED_ON:] for share in one]:
        print(f"{name}, the {len(held_out)} held-out questions: {statistics.mean(held_out):.3f}")
    everything = [share for one in found for share in one]
    return judge(f"{name}, all {len(everything)}", [statistics.mean(everything)], at_least=at_least)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", help="also measure with this local model")
    given = parser.parse_args()
    if not given.file.exists():
        sys.exit(f"nothing was measured: there is no {given.file}")
    conversations = [json.loads(line) for line in given.file.read_text().splitlines() if line]
    quiet_logs()
    met = report("by words", trio.run(measure, conversations), 0.57)
    if given.model:
        found = trio.run(lambda: measure(conversations, embedding_model=given.model))
        met &= report(f"with {given.model}", found, 0.67)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
