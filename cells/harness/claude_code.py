"""Claude Code's command line and its stream-json frames, as values. No I/O."""

import math

from attrs import frozen

from cells.harness.params import Params, Start
from colony.cell import Json, JsonObject, dumps

# Linux refuses one argument of 128 KiB.
LONGEST_ARGUMENT_BYTES = 100_000


@frozen
class Launch:
    argv: list[str]
    stdin: bytes


def launch(params: Params, task: Start) -> Launch:
    prompt, stdin, flags = [], b"", []
    if params.approval == "channel":
        # The program asks only if both directions are stream-json.
        flags = ["--input-format", "stream-json", "--permission-prompt-tool", "stdio"]
        message = {"role": "user", "content": task.prompt}
        stdin = line({"type": "user", "message": message, "parent_tool_use_id": None})
    elif _fit_as_argument(task.prompt):
        prompt = [task.prompt]
    else:
        stdin = task.prompt.encode()
    options = {
        "--model": task.model or params.model,
        "--permission-mode": params.permission_mode,
        "--max-turns": params.max_turns if task.max_turns is None else task.max_turns,
        "--max-budget-usd": params.max_budget_usd,
        "--allowedTools": ",".join(params.allowed_tools) or None,
        "--resume": task.resume_session_id,
    }
    for flag, value in options.items():
        if value is not None:
            flags += [flag, str(value)]
    output = ["--output-format", "stream-json", "--verbose"]
    return Launch([params.command, "-p", *prompt, *output, *flags, *params.extra_args], stdin)


def _fit_as_argument(prompt: str) -> bool:
    """`-p` takes no value, so a prompt that starts with a dash would be read as a flag."""
    short = len(prompt.encode()) <= LONGEST_ARGUMENT_BYTES
    return short and not prompt.startswith("-") and "\0" not in prompt


def line(frame: JsonObject) -> bytes:
    return dumps(frame).encode() + b"\n"


def allow(request_id: str, tool_input: Json) -> bytes:
    return _response(request_id, {"behavior": "allow", "updatedInput": tool_input})


def deny(request_id: str, message: str) -> bytes:
    return _response(request_id, {"behavior": "deny", "message": message})


def unsupported(request_id: str) -> bytes:
    response = {"subtype": "error", "request_id": request_id, "error": "not supported"}
    return line({"type": "control_response", "response": response})


def _response(request_id: str, verdict: JsonObject) -> bytes:
    response = {"subtype": "success", "request_id": request_id, "response": verdict}
    return line({"type": "control_response", "response": response})


def text_of(value: Json, key: str) -> str | None:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, str) else None


def step(frame: JsonObject) -> tuple[JsonObject, str] | None:
    """The hop keys and the text for the first text or tool use in an `assistant` frame."""
    message = frame.get("message")
    blocks = message.get("content") if isinstance(message, dict) else None
    for block in blocks if isinstance(blocks, list) else ():
        kind = text_of(block, "type")
        if kind == "text" and (text := text_of(block, "text")) is not None:
            return {"phase": "text"}, text
        if kind == "tool_use":
            hop = {"phase": "tool", "tool_name": text_of(block, "name")}
            return hop, text_of(block.get("input"), "command") or ""
    return None


@frozen
class Result:
    failed: bool
    text: str
    num_turns: int | None
    cost: float | None

    @classmethod
    def of(cls, frame: JsonObject) -> "Result":
        subtype = text_of(frame, "subtype") or "success"
        failed = frame.get("is_error") is True or subtype.startswith("error")
        errors = frame.get("errors")
        fallback = "; ".join(map(str, errors)) if isinstance(errors, list) and errors else subtype
        turns, cost = frame.get("num_turns"), frame.get("total_cost_usd")
        priced = isinstance(cost, int | float) and math.isfinite(cost) and cost >= 0
        return cls(
            failed,
            text_of(frame, "result") or (fallback if failed else ""),
            turns if type(turns) is int else None,
            float(cost or 0) if priced else None,
        )
