"""What to send in place of a request that a model has refused with a 400.

No list of models says which takes what, and it would be out of date in a month. So the cell sends
the usual request and reads the refusal. A rule applies if its pattern is in the provider's words,
it changes the request, and the user has chosen none of the keys in `unless`.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from attrs import evolve, frozen

from cells.llm.failures import Failure
from cells.llm.params import Params
from cells.llm.prompt import Prompt, Returned
from colony.cell import JsonObject, dumps

_REFUSED = "unsupported|not support|unknown|unrecognized|not permitted|not allowed|extra_forbidden"


@frozen(eq=False)
class Rule:
    name: str
    pattern: str
    body: Callable[[JsonObject], JsonObject] = dict
    prompt: Callable[[Prompt], Prompt] = lambda prompt: prompt
    unless: tuple[str, ...] = ()
    lasts: bool = True  # it is true of the model, and not only of this request

    def answers(self, failure: Failure, params: Params) -> bool:
        facts = failure.facts
        if failure.code != "provider_error" or facts.get("upstream_status") not in (400, 422):
            return False
        said = f"{facts.get('upstream_code')} {facts['upstream_message'][:2000]}"
        return self.allowed(params) and bool(
            re.search(self.pattern, said, re.IGNORECASE | re.DOTALL)
        )

    def allowed(self, params: Params) -> bool:
        return params.chosen.isdisjoint(self.unless)


def _refuses(name: str) -> str:
    return f"^(?=.*({name}))(?=.*({_REFUSED}))"


def _without(*keys: str) -> Callable[[JsonObject], JsonObject]:
    return lambda body: body | dict.fromkeys(keys)


def _completion_tokens(body: JsonObject) -> JsonObject:
    return {"max_completion_tokens": body.get("max_tokens")} | body | {"max_tokens": None}


def _flat_effort(body: JsonObject) -> JsonObject:
    match body:
        case {"messages": _, "reasoning": {"effort": effort, **rest}} if not rest:
            return body | {"reasoning": None, "reasoning_effort": effort}
    return body


def _no_effort(body: JsonObject) -> JsonObject:
    return body | {"reasoning_effort": "none"} if body.get("tools") else body


def _blank_reasoning(body: JsonObject) -> JsonObject:
    """For turns that another model wrote. Some servers take no empty string."""
    if "messages" not in body:
        return body
    blank = {"reasoning_content": " "}
    return body | {
        "messages": [blank | m if m["role"] == "assistant" else m for m in body["messages"]]
    }


def _unsigned_calls(body: JsonObject) -> JsonObject:
    """Google documents this value for calls that another model made."""
    for message in body.get("messages", []):
        for call in message.get("tool_calls", [])[:1]:
            signature = {"thought_signature": "skip_thought_signature_validator"}
            call.setdefault("extra_content", {"google": signature})
    return body


def _without_notes(prompt: Prompt) -> Prompt:
    turns = [
        turn if isinstance(turn, Returned) else evolve(turn, note=None) for turn in prompt.turns
    ]
    return evolve(prompt, turns=turns)


def _schema_in_words(prompt: Prompt) -> Prompt:
    if prompt.output_schema is None:
        return prompt
    asked = f"Give your final answer as JSON alone, in this schema: {dumps(prompt.output_schema)}"
    return evolve(
        prompt, instructions=f"{prompt.instructions}\n\n{asked}".lstrip(), output_schema=None
    )


_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
RULES = (
    Rule("max_completion_tokens", _refuses("max_completion_tokens"), _completion_tokens),
    Rule("no temperature", "temperature", _without("temperature"), unless=("temperature",)),
    Rule(
        "no stream_options",
        "stream_options",
        _without("stream_options"),
        unless=("stream_options",),
    ),
    Rule(
        "no reasoning beside tools",
        "tools with reasoning_effort",
        _no_effort,
        unless=("reasoning", "reasoning_effort"),
    ),
    Rule("reasoning_effort", r"(parameter|argument supplied): '?reasoning\b", _flat_effort),
    Rule(
        "no token limit",
        r"max_\w*tokens\W+(is too large|must be (less|at most|<=))",
        _without(*_LIMITS),
        unless=_LIMITS,
        lasts=False,
    ),
    Rule("blank reasoning", "reasoning_content.*(passed back|missing)", _blank_reasoning),
    Rule("unsigned calls", "missing a thought_signature", _unsigned_calls),
    Rule("no reasoning sent back", _refuses(r"messages\W.*reasoning"), prompt=_without_notes),
    Rule(
        "no stale reasoning",
        "invalid.{1,12}signature|invalid_encrypted_content|thinking.*cannot be modified",
        prompt=_without_notes,
        lasts=False,
    ),
    # A tool loop that another model began has no thinking block to start with.
    Rule(
        "no thinking", "expected .thinking. or", _without("thinking"), _without_notes, lasts=False
    ),
    Rule(
        "schema in words",
        "(response_format|json_schema|output.format).*(unavailable|not supported)",
        prompt=_schema_in_words,
    ),
    Rule(
        "this schema in words",
        "response_format|output_config.format|text.format|schema",
        prompt=_schema_in_words,
        lasts=False,
    ),
)
