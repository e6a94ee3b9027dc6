"""A scripted provider of OpenAI's chat completions. Usage: provider.py DELAY GAP

It waits DELAY seconds before each reply, and GAP seconds after the first word of a streamed one. It
prints its port, and runs until its input ends. It reads only as much HTTP as its clients send,
because its CPU comes out of the cores that they run on.
"""

import asyncio
import itertools
import re
import sys

import orjson
import workload

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
HEAD = b"HTTP/1.1 %b\r\ncontent-type: %b\r\n%b\r\n\r\n"
STREAM_HEAD = HEAD % (b"200 OK", b"text/event-stream", b"transfer-encoding: chunked")
COMMON = {"id": "chatcmpl-1", "created": 1_700_000_000, "model": workload.MODEL}
USAGE = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
WORDS_PER_CHUNK = 4
serials = itertools.count()


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def order_id(message):
    return text_of(message).rpartition(" ")[2]


def reply_to(request):
    """The model's message. Raises `ValueError` if a contender left part of the prompt out."""
    messages = request["messages"]
    if not request.get("tools"):
        return {"content": "The user asked about many orders, and all have been shipped."}
    if [tool["function"]["name"] for tool in request["tools"]] != ["order"]:
        raise ValueError("expected the one tool `order`")
    if text_of(messages[0]) != workload.INSTRUCTIONS:
        raise ValueError("expected the instructions first")
    if messages[-1]["role"] == "user":
        arguments = orjson.dumps({"id": order_id(messages[-1])}).decode()
        function = {"name": "order", "arguments": arguments}
        call = {"id": f"call_{next(serials):09}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [call]}
    # Each earlier turn is a question, a call, its result and an answer.
    shown = sum(message["role"] == "tool" for message in messages)
    before = order_id(messages[-7]) if shown > 1 else "nothing"
    # The OpenAI Agents SDK sends a dict as Python prints it.
    found = orjson.loads(text_of(messages[-1]).replace("'", '"'))
    return {"content": workload.answer(found, before, shown)}


def finish_reason(reply):
    return "tool_calls" if "tool_calls" in reply else "stop"


def document(status, value):
    body = orjson.dumps(value)
    return HEAD % (status, b"application/json", b"content-length: %d" % len(body)) + body


def whole(reply):
    message = {"role": "assistant", **reply}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason(reply)}
    completion = {**COMMON, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    return document(b"200 OK", completion)


def event(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def chunk(choices, **more):
    return event(
        orjson.dumps({**COMMON, "object": "chat.completion.chunk", "choices": choices, **more})
    )


def delta(change, reason=None):
    return chunk([{"index": 0, "delta": change, "finish_reason": reason}])


def streamed(reply):
    """What is sent at once, and what is sent after the gap."""
    end = delta({}, finish_reason(reply)) + chunk([], usage=USAGE) + event(b"[DONE]") + b"0\r\n\r\n"
    if "tool_calls" in reply:
        calls = [{"index": 0, **reply["tool_calls"][0]}]
        return STREAM_HEAD + delta({"role": "assistant", "tool_calls": calls}) + end, b""
    first, *words = re.findall(r"\s*\S+", reply["content"])
    rest = b"".join(
        delta({"content": "".join(words[start : start + WORDS_PER_CHUNK])})
        for start in range(0, len(words), WORDS_PER_CHUNK)
    )
    return STREAM_HEAD + delta({"role": "assistant", "content": first}), rest + end


class Connection(asyncio.Protocol):
    def __init__(self, delay, gap):
        self.delay, self.gap = delay, gap
        self.received = bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        if (end := self.received.find(b"\r\n\r\n")) < 0:
            return
        if len(self.received) < end + 4 + int(LENGTH.search(self.received, 0, end)[1]):
            return
        request = orjson.loads(self.received[end + 4 :])
        self.received.clear()
        try:
            reply = reply_to(request)
            first, rest = streamed(reply) if request.get("stream") else (whole(reply), b"")
        except (LookupError, ValueError) as error:
            first, rest = document(b"400 Bad Request", {"error": {"message": repr(error)}}), b""
        self.send(self.delay, first)
        if rest:
            self.send(self.delay + self.gap, rest)

    def send(self, wait, data):
        if wait:
            asyncio.get_running_loop().call_later(wait, self.transport.write, data)
        else:
            self.transport.write(data)


async def main(delay, gap):
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(delay, gap), "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*map(float, sys.argv[1:])))
