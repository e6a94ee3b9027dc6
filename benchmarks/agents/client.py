"""A client of chat completions on one connection, which costs the other processes little CPU."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import orjson
import workload


class Client:
    def __init__(self, reader, writer, head):
        self._reader, self._writer, self._head = reader, writer, head

    async def complete(self, **request):
        body = b"".join([part async for part in self._post(request)])
        return orjson.loads(body)["choices"][0]["message"]

    async def deltas(self, **request):
        rest = b""
        async for part in self._post({**request, "stream": True}):
            *events, rest = (rest + part).split(b"\n\n")
            for event in events:
                if event.startswith(b"data: {"):
                    chunk = orjson.loads(event.removeprefix(b"data: "))
                    if "error" in chunk:
                        raise SystemExit(f"the stream failed: {chunk}")
                    for choice in chunk["choices"]:
                        yield choice["delta"]

    async def _post(self, request):
        reader, body = self._reader, orjson.dumps({"model": workload.MODEL, **request})
        self._writer.write(b"%bcontent-length: %d\r\n\r\n%b" % (self._head, len(body), body))
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().strip().split(b"\r\n")
        if status.split()[1] != b"200":
            raise SystemExit(f"{status.decode()}: {(await reader.read(2000)).decode()}")
        if length := dict(line.split(b": ", 1) for line in lines).get(b"content-length"):
            yield await reader.readexactly(int(length))
            return
        while size := int(await reader.readline(), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        await reader.readline()


@asynccontextmanager
async def connect(base_url, headers=()):
    url = urlsplit(base_url)
    lines = [
        f"POST {url.path}/chat/completions HTTP/1.1",
        f"host: {url.netloc}",
        "content-type: application/json",
        *headers,
    ]
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    try:
        yield Client(reader, writer, "".join(f"{line}\r\n" for line in lines).encode())
    finally:
        writer.close()
