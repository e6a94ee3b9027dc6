"""A real `nats-server` on loopback, which can be killed and started again on its port and store."""

import atexit
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

PROGRAM = shutil.which("nats-server", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
ABSENT = "nats-server is neither on PATH nor in /usr/sbin (Debian: apt install nats-server)"


class NatsServer:
    """`config` is more text for its configuration file."""

    def __init__(self, folder, config="", *, jetstream=True):
        self.folder = Path(folder)
        self.port = -1
        self.process = None
        self._config = config + (f'\njetstream {{store_dir: "{folder}"}}' if jetstream else "")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "server.conf"
        file.write_text(f"host: 127.0.0.1\nport: {self.port}\n{self._config}\n")
        self.process = subprocess.Popen([PROGRAM, "-c", file], stderr=subprocess.PIPE, text=True)
        atexit.register(self.kill)
        said = ""
        for line in self.process.stderr:
            said += line
            if "Listening for client connections" in line:
                self.port = int(line.rpartition(":")[2])
            if "Server is ready" in line:
                # Nobody reads on. The server takes no harm from that, as long as the pipe has room.
                return self
        raise AssertionError(f"nats-server did not start:\n{said}")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()
        atexit.unregister(self.kill)

    def request(self, subject, payload=b"", headers=None):
        """One exchange in the plain protocol, as a client in any language would have it."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        head = f"NATS/1.0\r\n{lines}\r\n".encode() if headers else b""
        inbox = f"_INBOX.{os.urandom(8).hex()}"
        verb = f"HPUB {subject} {inbox} {len(head)}" if head else f"PUB {subject} {inbox}"
        opening = f'CONNECT {{"verbose":false,"headers":true}}\r\nSUB {inbox} 1\r\n'
        with socket.create_connection(("127.0.0.1", self.port), 60) as link:
            link.sendall(f"{opening}{verb} {len(head + data)}\r\n".encode() + head + data + b"\r\n")
            with link.makefile("rb") as replies:
                words = next(line for line in replies if b"MSG " in line[:5]).split()
                skipped = int(words[-2]) if words[0] == b"HMSG" else 0
                return json.loads(replies.read(int(words[-1]))[skipped:])

    def stored(self, stream):
        """How many messages wait in a stream, unacknowledged ones included.

        What a worker offers is kept among the replies for good, and does not count.
        """
        info = self.request(f"$JS.API.STREAM.INFO.{stream}", {"subjects_filter": ">"})
        if "state" not in info:
            return None
        counts = info["state"].get("subjects", {})
        return sum(count for subject, count in counts.items() if ".offers~" not in subject)

    def consumer(self, stream, name):
        return self.request(f"$JS.API.CONSUMER.INFO.{stream}.{name}")

    def provide(self, stream, prefix, name, **consumer):
        """Create a queue as an operator would, with settings of their own."""
        config = {"name": stream, "subjects": [f"{prefix}.*"], "retention": "workqueue"}
        self.request(f"$JS.API.STREAM.CREATE.{stream}", config)
        consumer |= {"durable_name": name, "filter_subject": f"{prefix}.{name}"}
        made = self.request(
            f"$JS.API.CONSUMER.DURABLE.CREATE.{stream}.{name}",
            {"stream_name": stream, "config": consumer | {"ack_policy": "explicit"}},
        )
        assert "error" not in made, made
