"""One connection, through nats-py. Everything here runs on the asyncio loop.

It never reconnects, and it raises only `Outage`, after which it is of no more use, and `Refused`.
"""

import asyncio
import logging
import os
import random
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import nats.errors
from nats.aio.client import Client, RawCredentials
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from colony.jetstream import queues
from colony.jetstream.queues import Letter, Queue, Refused, TooLarge
from colony.jetstream.server import Server
from colony.model.redaction import redact, secrets_in
from colony.toolkit.backoff import Outage

PATIENCE_SECONDS = 5
PULL_SECONDS = 10

_TOO_LARGE_FOR_STREAM = 10054
_SHUT_OUT = ("authorization violation", "authentication expired", "authentication revoked")

# nats-py draws this harmless warning from asyncio at the end of each TLS connection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


class Session:
    def __init__(self, server: Server, inbox: Queue) -> None:
        self.ack_wait = inbox.ack_wait
        self._server = server
        self._inbox = inbox
        self._client = Client()
        self._place = server.url
        self._complaint: Exception | None = None  # what nats-py reported and did not raise
        self._closed = asyncio.Event()

    async def open(self, outboxes: Sequence[Queue]) -> None:
        """Connect, and create what is absent. What exists is left as its operator has set it."""
        await self._connect()
        self._jetstream = self._client.jetstream(timeout=PATIENCE_SECONDS)
        inbox = self._inbox
        with self._explained():
            for queue in {queue.stream: queue for queue in (inbox, *outboxes)}.values():
                await self._provide_stream(queue)
            await self._provide_consumer()
            self._pulls: JetStreamContext.PullSubscription = (
                await self._jetstream.pull_subscribe_bind(inbox.name, inbox.stream)
            )

    async def publish(self, queue: Queue, data: bytes, headers: dict[str, str]) -> None:
        """Returns once the server has stored it."""
        # The server counts the headers, and hangs up on an excess. nats-py does not count them.
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        size, limit = len(data) + len(f"NATS/1.0\r\n{lines}\r\n".encode()), self._client.max_payload
        if size > limit:
            raise TooLarge(f"it has {size} bytes, and the NATS server's max_payload is {limit}")
        with self._explained():
            try:
                await self._jetstream.publish(queue.subject, data, headers=headers)
            except APIError as error:
                kind = TooLarge if error.err_code == _TOO_LARGE_FOR_STREAM else Refused
                raise kind(f"the stream {queue.stream} says: {error.description}") from None

    async def pull(self) -> Letter | None:
        """`None` if the queue is empty for a while."""
        with self._explained():
            try:
                (message,) = await self._pulls.fetch(1, timeout=PULL_SECONDS)
            except TimeoutError:
                # A consumer that was deleted is just as silent.
                await self._pulls.consumer_info()
                return None
            headers, known = message.headers or {}, message.metadata
        id_ = headers.get(queues.ID) or f"{known.sequence.stream}@{known.timestamp.isoformat()}"
        return Letter(id_, headers, message.data, known.num_delivered > 1, message.reply)

    async def signal(self, receipts: Sequence[str], word: bytes) -> None:
        with self._explained():
            for receipt in receipts:
                await self._client.publish(receipt, word)

    async def ended(self) -> Outage:
        await self._closed.wait()
        return self.lost()

    def lost(self) -> Outage:
        return self._outage("has dropped the connection")

    async def close(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), 1)

    async def _connect(self) -> None:
        server, outages = self._server, []
        tls, credentials = server.tls(), server.credentials()

        async def complain(error: Exception) -> None:
            self._complaint = error

        async def closed() -> None:
            self._closed.set()

        for url in random.sample(server.urls, len(server.urls)):
            self._place, self._client = url, Client()
            try:
                await self._client.connect(
                    url,
                    name=f"colony {self._inbox.subject}",
                    error_cb=complain,
                    closed_cb=closed,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=PATIENCE_SECONDS,
                    ping_interval=PULL_SECONDS,
                    tls=tls,
                    user=server.user,
                    password=server.password,
                    token=server.token,
                    user_credentials=RawCredentials(credentials) if credentials else None,
                )
            except Exception as error:
                if isinstance(error, nats.errors.NoServersError) and self._complaint:
                    outages.append(self._outage(f"cannot be reached: {_cause(self._complaint)}"))
                else:
                    outages.append(self._not_let_in(error, secure=tls is not None))
                await self.close()
                self._closed.clear()
            else:
                self._complaint = None
                return
        reason = "; ".join(sorted(outage.reason for outage in outages))
        raise Outage(reason, permanent=all(outage.permanent for outage in outages))

    async def _provide_stream(self, queue: Queue) -> None:
        try:
            await self._jetstream.stream_info(queue.stream)
        except NotFoundError:
            await self._jetstream.add_stream(
                name=queue.stream,
                subjects=[f"{queue.prefix}.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                storage=api.StorageType.FILE,
                discard=api.DiscardPolicy.NEW,
                max_age=queues.KEEP_SECONDS,
            )

    async def _provide_consumer(self) -> None:
        inbox = self._inbox
        try:
            consumer = await self._jetstream.consumer_info(inbox.stream, inbox.name)
        except NotFoundError:
            config = api.ConsumerConfig(
                durable_name=inbox.name,
                filter_subject=inbox.subject,
                ack_policy=api.AckPolicy.EXPLICIT,
                ack_wait=inbox.ack_wait,
                max_ack_pending=-1,  # each reader limits itself
                inactive_threshold=inbox.idle_seconds,
            )
            consumer = await self._jetstream.add_consumer(inbox.stream, config)
        self.ack_wait = consumer.config.ack_wait or self.ack_wait

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (nats.errors.Error, OSError, ValueError) as error:
            raise self._failed(error) from None

    def _not_let_in(self, error: Exception, *, secure: bool) -> Outage:
        if any(words in str(error).lower() for words in _SHUT_OUT):
            given = self._server.user or self._server.token or self._server.creds
            fault = "refused the credentials" if given else "asks for credentials"
            return self._outage(fault, permanent=True)
        if isinstance(error, ssl.SSLCertVerificationError):
            fault = f"has a TLS certificate that is not trusted: {error.verify_message}"
            return self._outage(fault, permanent=True)
        if isinstance(error, nats.errors.SecureConnWantedError):
            return self._outage("does not offer TLS", permanent=True)
        if secure and isinstance(error, ssl.SSLError | ConnectionError):
            # A server that is dying does the same, so this is not taken as final.
            return self._outage(
                "broke off the TLS handshake; it may want another client certificate"
            )
        if isinstance(error, nats.errors.Error | OSError):
            return self._outage(f"did not accept the connection: {_cause(error)}")
        # What nkeys says of a seed is not for a log.
        fault = "the seed in the .creds file is damaged" if self._server.creds else "it is not NATS"
        return self._outage(f"cannot be used: {fault} ({type(error).__name__})", permanent=True)

    def _failed(self, error: Exception) -> Outage:
        if not self._client.is_connected:
            return self.lost()
        if self._complaint and "permissions violation" in str(self._complaint).lower():
            return self._outage(f"denies access: {_cause(self._complaint)}", permanent=True)
        if isinstance(error, ServiceUnavailableError) and not error.description:
            return self._outage("does not offer JetStream; start it with -js")
        return self._outage(f"failed: {_cause(error)}")

    def _outage(self, fault: str, *, permanent: bool = False) -> Outage:
        given = {"password": self._server.password or "", "token": self._server.token or ""}
        fault = redact(fault, secrets_in(given))
        return Outage(f"the NATS server at {self._place} {fault[:300]}", permanent=permanent)


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer within {PATIENCE_SECONDS} s"
    if isinstance(error, APIError):
        return error.description or f"status {error.code}"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error).removeprefix("nats: ") or type(error).__name__
