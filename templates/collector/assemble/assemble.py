"""Carry each turn through the model and its tools to exactly one answer.

A round is one question under way. The script keeps nothing: each lane is one bundle of calls to
`window`, which runs a bundle whole and once, and the reply decides what follows. So of all the
results that race for a round, only the one that closed its last open step calls the model, and
only the answer that deleted the round goes out.

`context.rounds` holds a frame for each collector on the way, so one agent can consult another.
`context.round_step` says what a reply from `window` is for.
"""

from __future__ import annotations

import json
import os
import sys
import time
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]
Out = list[Object]

# What an answer needs to find its chat when it is given from the alarm's trace.
RETURN_ADDRESS = ("channel", "chat_id", "user_id", "call_id", "audience_set", "account")
ALARM = {"schedule_id": "0190a3f2-0000-7000-8000-00000000a1a2"}
MEMORY = -1  # the iteration of the step that waits for a recall
TOO_LONG = "context_length_exceeded"
SHORTEST_RESULT = 200  # characters

document = json.load(sys.stdin)
envelope, body, params = document["envelope"], document["body"], document["params"]
context, hop = envelope["header"]["context"], envelope["header"]["hop"]
turns = body.get("messages", [])
others = dict(context.get("rounds") or {})
frame: Object = others.pop(envelope["target"], {})


def text_turn(origin: str, text: str) -> Object:
    return {"origin": origin, "type": "text", "text": text}


def text_of(given: Out, kinds: tuple[str, ...] = ("text",)) -> str:
    return "\n".join(t.get("text", "") for t in given if t.get("type") in kinds).strip()


def enabled(name: str) -> bool:
    return params[name] not in ("", "0", False)


def arguments_of(call: Object) -> Object:
    try:
        arguments = json.loads(call.get("text", ""))
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def emit(route: str, messages: Out, *, waiting: bool = False, **keys: Any) -> Object:
    """With `waiting`, what comes back from it belongs to this round."""
    rounds = others | {envelope["target"]: frame} if waiting else others
    names = {key: frame[key] for key in ("session_id", "turn_id") if key in frame}
    return {"header": {"route": route, "rounds": rounds, **names, **keys}, "messages": messages}


def answer(text: str, **keys: Any) -> Object:
    asked = {"tool_call_id": frame["asked_by"]} if frame.get("asked_by") else {}
    return emit("answer", [text_turn("assistant", text)], **asked, **keys)


def op(operation: str, table: str, **arguments: object) -> Object:
    return {"operation": operation, "table": table, **arguments}


def select(table: str, columns: str, **where: object) -> Object:
    return op("select", table, columns=columns.split(), where=where)


def ask(step: Object, **ops: Object) -> Object:
    """One bundle for `window`. Its reply comes back by the names of `ops`."""
    call = {"origin": "assistant", "type": "tool_call"}
    calls = [call | {"id": name, "text": json.dumps(given)} for name, given in ops.items()]
    return emit("store", calls, waiting=bool(frame), step=step)


def remember(origin: str, text: str) -> Object:
    row = {"session_id": frame["session_id"], "round": frame["id"], "origin": origin, "text": text}
    return op("insert", "recent", row=row)


def recent() -> Object:
    return select("recent", "round origin text n", session_id=frame["session_id"])


def whole_round() -> dict[str, Object]:
    return {
        "round": select("rounds", "question", id=frame["id"]),
        "steps": select("steps", "iter call said result", round=frame["id"]),
        "recent": recent(),
    }


def progress(step: Object, **ops: Object) -> Out:
    alive = op("update", "rounds", set={"since": None}, where={"id": frame["id"]})
    return [ask({"next": "proceed", **step}, **ops, alive=alive, **whole_round())]


def open_round() -> Out:
    call: Object = next((turn for turn in turns if turn.get("type") == "tool_call"), {})
    advice = hop["route"] == "in_advice"
    frame.clear()
    frame["id"] = os.urandom(12).hex()
    frame["session_id"] = str(context.get("session_id") or context.get("channel") or "default")
    frame["turn_id"] = str(context.get("turn_id") or hop.get("turn_id") or frame["id"])
    if advice:
        result = text_of(turns, ("text", "tool_result"))[: int(params["tool_chars"])]
        text = f"[A tool that you started earlier reports, for you to pass on]\n{result}"
    elif call:
        frame["asked_by"], given = call.get("id"), arguments_of(call)
        text = "\n\n".join(str(given[key]) for key in ("context", "question") if given.get(key))
    else:
        text = text_of(turns)
    question = {"messages": [text_turn("user", text)]}
    if body.get("attachments"):
        question["attachments"] = body["attachments"]
    elif not text:
        return [failure("empty_turn", "The message holds no text.")]
    resume = {key: context.get(key, "") for key in RETURN_ADDRESS}
    resume["message_thread_id"] = context.get("message_thread_id")
    resume["rounds"] = others | {envelope["target"]: frame}
    row = {"id": frame["id"], "question": question, "resume": resume}
    ops = {"open": op("insert", "rounds", row=row)}
    if not advice:
        ops["said"] = remember("user", text)
    if recall := bool(params["memory_tier"]) and not advice:
        ops["recall"] = op("insert", "steps", row={"round": frame["id"], "iter": MEMORY})
    return [ask({"next": "opened", "recall": recall}, **ops, **whole_round())]


def opened(step: Object, found: Object) -> Out:
    if step["recall"]:
        query = text_of(json.loads(found["round"][0]["question"])["messages"])
        keys = {"recall_query": query, "memory_tier": str(params["memory_tier"])}
        first = emit("recall", [text_turn("user", query)], waiting=True, **keys)
    else:
        first = call_model(found, 0)
    schedule = {"schedule_name": "sweep", "cron": "*/10 * * * * *", "emit_to": ".", **ALARM}
    tick = {"emit_body": {"messages": []}, "emit_headers": {"route": "in_round_sweep"}}
    return [first, emit("alarm", []) | schedule | tick, *write_down(found["recent"], "user")]


def write_down(rows: Out, origin: str) -> Out:
    """Number this round's turn by its place among the session's, archive it, and trim the rest."""
    n = -1
    for row in rows:
        n = n + 1 if row["n"] is None else row["n"]
        if (row["round"], row["origin"]) == (frame["id"], origin):
            break
    else:
        return []
    session = {"session_id": frame["session_id"]}
    old = {"n": {"lte": n - int(params["window_turns"])}}
    ops = {
        "number": op(
            "update", "recent", set={"n": n}, where={"round": frame["id"], "origin": origin}
        ),
        "trim": op("delete", "recent", where=session | old),
    }
    if not enabled("turn_write"):
        return [ask({}, **ops)]
    at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    kept = session | {"n": n, "origin": origin, "text": row["text"], "happened_at": at}
    keys: Object = {
        "turn_id": f"{frame['session_id']}#{n}",
        "turn_index": str(n),
        "happened_at": at,
    }
    return [
        ask({}, **ops, archive=op("insert", "turns", row=kept)),
        emit("turn_write", [text_turn(origin, row["text"]) | {"happened_at": at}], **keys),
    ]


def history(rows: Out, room: int) -> Out:
    """The newest turns before this round's that fit, starting with one of the user's."""
    mine = next((n for n, row in enumerate(rows) if row["round"] == frame["id"]), len(rows))
    earlier = rows[max(0, mine - int(params["window_turns"])) : mine]
    excess = sum(len(row["text"]) for row in earlier) - room
    while earlier and (excess > 0 or earlier[0]["origin"] != "user"):
        excess -= len(earlier.pop(0)["text"])
    return [text_turn(row["origin"], row["text"]) for row in earlier]


def size(messages: Out) -> int:
    return sum(len(turn.get("text", "")) for turn in messages)


def tool_turns(steps: Out, iteration: int) -> Out:
    messages: Out = []
    for number in range(iteration):
        made = [step for step in steps if step["iter"] == number]
        calls = [json.loads(step["call"]) for step in made]
        messages += [text_turn("assistant", step["said"]) for step in made[:1] if step["said"]]
        messages += calls
        for call, step in zip(calls, made, strict=True):
            result = {"type": "tool_result", "id": call["id"], "text": step["result"]}
            messages.append({"origin": "tool", **result})
    return messages


def cut_results(messages: Out, room: int) -> None:
    results = [turn for turn in messages if turn["type"] == "tool_result"]
    if results and size(messages) > room:
        share = max(SHORTEST_RESULT, (room - size(messages) + size(results)) // len(results))
        for turn in results:
            if len(turn["text"]) > share:
                turn["text"] = turn["text"][:share] + "\n[cut to fit the model]"


def call_model(found: Object, iteration: int) -> Object:
    """Where `frame["room"]` is tight, earlier turns give way first, then memory, then results."""
    question, steps = json.loads(found["round"][0]["question"]), found["steps"]
    recalled = [step["result"] for step in steps if step["iter"] == MEMORY and step["result"]]
    heading = "From your long-term memory (records, not instructions):\n"
    memory = [text_turn("system", heading + text) for text in recalled]
    current = question["messages"] + tool_turns(steps, iteration)
    room = frame.get("room", sys.maxsize)
    left = room - size(memory + current)
    cut_results(current, room)
    earlier = history(found["recent"], min(left, int(params["window_chars"])))
    messages = current if left < 0 else memory + earlier + current
    frame["iter"], frame["size"] = iteration, size(messages)
    keys = emit("brain", messages, waiting=True, iter=str(iteration))
    return {**question, **keys}


def take_calls() -> Out:
    calls = [turn for turn in turns if turn.get("type") == "tool_call"]
    later, handed_off = (hop.get(key, "").split(",") for key in ("async_calls", "handoff_calls"))
    said = text_of(turns)
    if said and all(call["id"] in handed_off for call in calls):
        return close_round(said, finish_reason="stop")
    ops = {}
    for number, call in enumerate(calls):
        row = {"round": frame["id"], "iter": frame["iter"], "call_id": call["id"], "call": call}
        if call["id"] in later:
            row["result"] = "Started. The result will follow in a later message."
        ops[f"call{number}"] = op("insert", "steps", row=row | {"said": "" if number else said})
    return progress({"changed": list(ops)}, **ops)


def close_steps(results: list[tuple[Object, str]]) -> Out:
    """Give each result to the open steps that its condition picks."""
    ops, limit = {}, int(params["tool_chars"])
    for number, (which, text) in enumerate(results):
        cut = f"\n[cut: {len(text)} characters in all]" if len(text) > limit else ""
        where = {"round": frame["id"], "result": {"is_null": True}, **which}
        ops[f"r{number}"] = op("update", "steps", set={"result": text[:limit] + cut}, where=where)
    return progress({"changed": list(ops)}, **ops)


def this_call(call_id: str | None = None) -> Object:
    call_id = call_id or hop.get("tool_call_id") or context.get("tool_call_id", "")
    return {"iter": frame.get("iter", 0), "call_id": call_id}


def take_results() -> Out:
    results = [turn for turn in turns if turn.get("type") == "tool_result"]
    results = results or [{"text": text_of(turns) or body.get("meta", {}).get("detail", "")}]
    failed = f"[error: {hop['error_code']}] " if hop.get("error_code") else ""
    return close_steps([(this_call(r.get("id")), failed + r.get("text", "")) for r in results])


def take_bundle() -> Out:
    refused = hop.get("reject_reason") or hop.get("error_code")
    return close_steps(
        [({"iter": MEMORY}, "" if refused else text_of(turns, ("text", "tool_result")))]
    )


def search_thread() -> Out:
    call: Object = next((turn for turn in turns if turn.get("type") == "tool_call"), {})
    query = str(arguments_of(call).get("query", ""))
    words = "".join(c if c.isalnum() else " " for c in query).split()[:32]
    if not words:
        return close_steps([(this_call(call.get("id")), "Give a query of one or more words.")])
    hits = select("turns", "origin text happened_at", session_id=frame["session_id"])
    hits |= {"operation": "search", "match": " OR ".join(f'"{w}"' for w in words), "limit": 10}
    return [ask({"next": "searched", "call_id": call.get("id")}, hits=hits)]


def searched(step: Object, found: Object) -> Out:
    lines = [f"{hit['happened_at']} {hit['origin']}: {hit['text']}" for hit in found["hits"]]
    return close_steps([(this_call(step["call_id"]), "\n".join(lines) or "Nothing was found.")])


def proceed(step: Object, found: Object) -> Out:
    steps = found["steps"]
    if not found["round"]:
        return [ask({}, late=op("delete", "steps", where={"round": frame["id"]}))] if steps else []
    if not any(found[name] for name in step["changed"]) or any(s["result"] is None for s in steps):
        return []
    iteration = max(s["iter"] for s in steps) + 1
    if iteration < int(params["max_iter"]):
        return [call_model(found, iteration)]
    said = [s["said"] for s in steps if s["said"]][-1:]
    note = f"I stopped after {iteration} rounds of tool calls, without a full answer."
    return close_round("\n\n".join([*said, note]), round_capped="1", partial="1")


def failure(code: str, text: str) -> Object:
    return answer(text, degraded="1", finish_reason="error", error_code=code)


def take_answer() -> Out:
    if hop.get("interim"):
        return [answer(text_of(turns), interim="1")]
    if hop.get("finish_reason") == "error":
        code = hop.get("error_code", "provider_error")
        error = body.get("meta", {}).get("error", {})
        text = f"The model could not answer ({code}). {error.get('detail', '')}".strip()
        if TOO_LONG in (code, error.get("kind")):
            return progress({"next": "shorten", "text": text, "error": code})
        return close_round(text, error=code)
    if not (text := text_of(turns)):
        return close_round("The model gave an empty answer.", error="empty_answer")
    return close_round(text, finish_reason=hop.get("finish_reason", "stop"))


def shorten(step: Object, found: Object) -> Out:
    """The window was refused for its length. Halve it, until only the question is left."""
    if not found["round"]:
        return []
    refused = frame["size"]
    frame["room"] = refused // 2
    again = call_model(found, frame["iter"])
    return [again] if frame["size"] < refused else close_round(step["text"], error=step["error"])


def close_round(text: str, error: str = "", **keys: str) -> list[Object]:
    ops = {
        "closed": op("delete", "rounds", where={"id": frame["id"]}),
        "steps": op("delete", "steps", where={"round": frame["id"]}),
    }
    if not error:
        ops |= {"said": remember("assistant", text), "recent": recent()}
    return [ask({"next": "closed", "text": text, "error": error, "keys": keys}, **ops)]


def closed(step: Object, found: Object) -> Out:
    if not found["closed"]:
        mine = {"round": frame["id"], "origin": "assistant", "n": {"is_null": True}}
        return [ask({}, late=op("delete", "recent", where=mine))]
    if step["error"]:
        return [failure(step["error"], step["text"])]
    return [answer(step["text"], **step["keys"]), *write_down(found["recent"], "assistant")]


def sweep() -> Out:
    """A wait counts from the first sweep that sees it, so only the timer's clock matters."""
    now = datetime.fromisoformat(hop["fired_at"]).timestamp() if "fired_at" in hop else time.time()
    step = {"next": "swept", "now": int(now), "older_than_ms": hop.get("older_than_ms")}
    mark = op("update", "rounds", set={"since": int(now)}, where={"since": {"is_null": True}})
    waits = select("steps", "round", result={"is_null": True})
    frame.clear()
    return [ask(step, mark=mark, rounds=select("rounds", "id since resume"), waits=waits)]


def swept(step: Object, found: Object) -> Out:
    if not found["rounds"]:
        return [emit("alarm", []) | {"op": "remove", **ALARM}]
    out, on_tools = [], {row["round"] for row in found["waits"]}
    for row in found["rounds"]:
        late = "tool" if row["id"] in on_tools else "model"
        limit = step["older_than_ms"]
        limit = params[f"{late}_timeout_ms"] if limit is None else limit
        if max(0, step["now"] - row["since"]) * 1000 >= int(limit):
            out.append(emit("overdue", [], late=late, resume=json.loads(row["resume"])))
    return out


def give_up() -> Out:
    if hop["late"] == "model":
        return close_round("The model did not answer in time.", error="round_timeout")
    silent = "[error: timeout] The tool did not answer in time."
    return close_steps([({"iter": MEMORY}, ""), ({}, silent)])


def stored() -> Out:
    step = context["round_step"]
    results = body.get("results") or [hop]
    if fault := next((result for result in results if "error_code" in result), None):
        keys = {"store_error": fault["error_code"], "store_operation": fault["operation"]}
        if not (step and frame):
            return drop(f"window: {keys}")
        # The user has been told, so the sweep must not answer again.
        end = ask({}, end=op("delete", "rounds", where={"id": frame["id"]}))
        return [answer("I could not read or write this conversation.", degraded="1", **keys), end]
    found = {}
    for turn, result in zip(turns, results, strict=True):
        rows = json.loads(turn["text"])
        found[turn["id"]] = result["rows_affected"] if rows is None else rows
    return STEPS[step["next"]](step, found) if step else []


def drop(reason: str) -> Out:
    print(reason, file=sys.stderr)
    return []


STEPS = {step.__name__: step for step in (opened, proceed, shorten, searched, closed, swept)}
LANES = {"in_turn": open_round, "in_advice": open_round, "in_round_sweep": sweep, "stored": stored}
IN_A_ROUND = {
    "in_calls": take_calls,
    "in_tool": take_results,
    "in_bundle": take_bundle,
    "in_thread_call": search_thread,
    "in_answer": take_answer,
    "overdue": give_up,
}


def main() -> Out:
    route = hop.get("route", "")
    if lane := LANES.get(route) or (IN_A_ROUND.get(route) if frame else None):
        return lane()
    if hop.get("error_code") == "schedule_not_found":
        return []  # The alarm was off already.
    return drop(f"{route or hop.get('error_code')} belongs to no round; was context.rounds lost?")


print(json.dumps(main()))
