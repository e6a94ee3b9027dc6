"""The real `colony` process, and the same HTTP server inside a test's own Trio loop.

with Daemon(root) as daemon:
    assert daemon.post("/cell", says("hi"), wait=30)["status"] == "settled"
    daemon.kill()
    daemon.start()

async with boot(root) as colony, serve(colony) as http:
    assert (await http.get("/health")).status_code == 200
"""

import atexit
import json
import os
import secrets
import select
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2

from tests.support.forks import Fork, can_fork, run_forked

PATIENCE = 90
COLONY = (sys.executable, "-m", "colony")

# Plain HTTP only. Loading the system's certificates for each client would dwarf most tests.
_CLIENT = {
    "timeout": PATIENCE,
    "trust_env": False,
    "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
}


def run_colony(*arguments, input="", env=None, fresh=False, check=False, merged=False, **keys):
    """Run `colony` to its end. `env` adds to the environment.

    `fresh` rules out a fork, `check` demands success, and `merged` sends stderr to stdout.
    """
    arguments, env = list(map(str, arguments)), os.environ | (env or {})
    if not fresh and can_fork(env, keys):
        done = run_forked(arguments, input, env, PATIENCE, merged, **keys)
    else:
        done = subprocess.run(
            [*COLONY, *arguments],
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            text=isinstance(input, str),
            timeout=PATIENCE,
            env=env,
            **keys,
        )
    assert not (check and done.returncode), done
    return done


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


class Daemon:
    """Serves on a free loopback port unless `flags` has `--api`; each start may get another.

    `token` is what `http` sends, `env` adds to the environment, and `popen` goes to `Popen`.
    The process is a fork (see `forks`), unless `fresh` asks for a new interpreter.
    """

    verb = "--root"

    def __init__(self, root, *flags, token=None, env=None, fresh=False, **popen):
        self.root = Path(root)
        self.flags = [*map(str, flags), *(() if "--api" in flags else ("--api", "127.0.0.1:0"))]
        self.process = self.http = self.url = self.api = None
        self._token, self._env, self._fresh, self._popen = token, env or {}, fresh, popen
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def __enter__(self):
        return self.start()

    def __exit__(self, kind, *_):
        self.stop() if kind is None else self.kill()
        self._said = self.stderr
        self._stderr.close()

    @property
    def stderr(self):
        """All that every run so far has written there."""
        if self._stderr.closed:
            return self._said
        descriptor = self._stderr.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def start(self):
        """Returns once the daemon has said that it is ready."""
        assert self.process is None or self.process.poll() is not None, "it is running"
        name = f"colony-test-{secrets.token_hex(8)}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind("\0" + name)
            self.process = self._spawn(os.environ | self._env | {"NOTIFY_SOCKET": "@" + name})
            atexit.register(self.kill)
            try:
                self.url = self._await_notice(notices).rpartition(" ")[2]
            except BaseException:
                self.kill()
                raise
        self.api = self.url.removeprefix("http://")
        self.http = httpx2.Client(base_url=self.url, headers=bearer(self._token), **_CLIENT)
        return self

    def stop(self, how=signal.SIGTERM):
        """Drain, and return the exit code."""
        try:
            self.process.send_signal(how)
            return self.process.wait(PATIENCE)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        atexit.unregister(self.kill)
        if self.http:
            self.http.close()

    def get(self, path, /, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, target, body, *, wait=None, key=None, **members):
        """The answer to `POST /messages`. `members` are `headers`, `hop` and `ttl`."""
        response = self.http.post(
            "/messages",
            json={"target": target, "body": body, **members},
            params={} if wait is None else {"wait": wait},
            headers={} if key is None else {"idempotency-key": key},
        )
        assert response.is_success, response.text
        return response.json()

    def mutate(self, diff, scope="/", **members):
        """The answer to `POST /colony/mutations`, whatever the verdict."""
        document = {"scope": scope, "diff": diff, **members}
        return self.http.post("/colony/mutations", json=document).json()

    def _spawn(self, env):
        arguments, said = [self.verb, str(self.root), *self.flags], self._stderr
        with open(os.devnull) as nothing:
            if not self._fresh and can_fork(env, self._popen):
                return Fork(arguments, (nothing, said, said), env, **self._popen)
            streams = {"stdin": nothing, "stdout": said, "stderr": said}
            return subprocess.Popen([*COLONY, *arguments], env=env, **streams, **self._popen)

    def _await_notice(self, notices):
        deadline = time.monotonic() + PATIENCE
        while not select.select([notices], [], [], 0.05)[0]:
            assert self.process.poll() is None, f"the daemon ended:\n{self.stderr}"
            assert time.monotonic() < deadline, f"the daemon is not ready:\n{self.stderr}"
        return notices.recv(4096).decode()


class Served(Daemon):
    """`colony serve` on a project. `http` sends the token that it has left there."""

    verb = "serve"

    def start(self):
        super().start()
        if (found := self.root / ".colony/access/client.json").exists():
            self.http.headers.update(bearer(json.loads(found.read_text())["token"]))
        return self


@asynccontextmanager
async def serve(colony, tokens=None, hosts=()):
    """Serve a colony from `boot` on a loopback port, and yield an `httpx2.AsyncClient` for it.

    `tokens` maps each token to a (role, name) pair.
    """
    from colony.model.message import Role
    from colony.surface.access import Access, Caller
    from colony.surface.listener import Endpoint, listen
    from colony.surface.server import serve_http

    callers = tokens and {token: Caller(Role(r), name) for token, (r, name) in tokens.items()}
    with listen(Endpoint.parse("127.0.0.1:0")) as listener:
        async with (
            serve_http(colony.runtime, listener, Access(callers, hosts)) as url,
            httpx2.AsyncClient(base_url=url, **_CLIENT) as client,
        ):
            yield client
