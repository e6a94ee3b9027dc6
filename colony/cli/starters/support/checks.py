"""What a good turn is. These score each live turn, and each turn of `colony rehearse`."""

import json

from colony.sdk import Turn, check


@check
def looks_before_it_pays(turn: Turn) -> bool | None:
    names = [call.name for call in turn.calls]
    if "refund" not in names:
        return None  # The check does not apply.
    earlier = [json.loads(m["text"])["name"] for m in turn.history if m["type"] == "tool_call"]
    return "order" in earlier + names[: names.index("refund")]


@check
def names_its_source(turn: Turn) -> bool | None:
    results = [call.result or "" for call in turn.calls if call.name == "docs_search"]
    sources = [
        hit["source"] for text in results if text.startswith("[") for hit in json.loads(text)
    ]
    return any(source in turn.answer for source in sources) if sources else None


# A model can judge what code cannot. Import `judge` too, and it sees one live turn in ten:
# polite = judge("The answer is polite and promises no date.", model="/model")
