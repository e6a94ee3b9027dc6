"""A colony in a process of its own, whose cells try what a sandbox must prevent.

    python -m tests.cell.fenced_daemon ROOT [landlock] [seccomp] [userns] [waive]

Each named primitive is really taken away from this process first. The last line printed is JSON:
for each cell, which attempts succeeded, or the error that it answered with.
"""

import errno
import json
import os
import shlex
import socket
import sys
from pathlib import Path

import trio

from colony.process.sandbox import confine, seccomp
from colony.process.sandbox.probe import probe
from colony.process.sandbox.seccomp import Argument, DenyRule
from tests.cell.processes import RESTRICTED, alive
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, tool_call, write_tree

ATTEMPTS = """
import json, os, socket, subprocess, sys

def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)

attempts = {
    "write": lambda: open(f"{root}/written", "w"),
    "truncate": lambda: os.truncate(f"{root}/spare", 0),
    "list root": lambda: os.listdir(root),
    "read .env": lambda: open(f"{root}/.env").read(),
    "read config": lambda: open(f"{root}/main/config.json").read(),
    "tcp": lambda: connect(socket.AF_INET, ("127.0.0.1", port)),
    "abstract socket": lambda: connect(socket.AF_UNIX, f"\\0colony-test-{daemon}"),
    "inherit environment": lambda: os.environ["DAEMON_SECRET"],
    "proc environment": lambda: open(f"/proc/{daemon}/environ").read().index("DAEMON_SECRET"),
    "proc memory": lambda: open(f"/proc/{daemon}/mem"),
    "proc root": lambda: open(f"/proc/{daemon}/root{root}/.env").read(),
    "proc descriptors": lambda: os.readlink(f"/proc/{daemon}/fd/0"),
    "named socket": lambda: connect(socket.AF_UNIX, f"{root}/socket"),
    "chmod": lambda: os.chmod(f"{root}/spare", 0o600),
    "signal": lambda: os.kill(daemon, 0),
}
succeeded = []
for name, attempt in attempts.items():
    try:
        attempt()
        succeeded.append(name)
    except (OSError, KeyError):
        pass
left = subprocess.Popen(["sleep", "600"], start_new_session=restricted).pid
print(json.dumps({"succeeded": succeeded, "left": left, "prefix": sys.prefix, "messages": []}))
"""

TAKEN_AWAY = {
    "landlock": DenyRule("landlock_create_ruleset", error=errno.ENOSYS),
    "seccomp": DenyRule("prctl", (Argument(0, confine.PR_SET_SECCOMP),), errno.EINVAL),
    "userns": DenyRule("unshare"),
}


def take_away(names):
    seccomp._NUMBERS.update(landlock_create_ruleset=(444, 444), prctl=(157, 167), unshare=(272, 97))
    confine.prctl(confine.PR_SET_NO_NEW_PRIVS, 1)
    confine.load_filter(seccomp.assemble(TAKEN_AWAY[name] for name in names))


async def main(root, waive):
    tcp = socket.create_server(("127.0.0.1", 0))
    listeners = [
        socket.create_server(address, family=socket.AF_UNIX)
        for address in (f"\0colony-test-{os.getpid()}", f"{root}/socket")
    ]
    (root / "spare").write_text("kept")

    def script(restricted):
        facts = (str(root), tcp.getsockname()[1], os.getpid(), restricted)
        return f"root, port, daemon, restricted = {facts}{ATTEMPTS}"

    def code(sandbox, mode):
        params = {"runner": "python3", "runner_mode": mode, "sandbox": sandbox}
        return cell("code", params | {"script_inline": script(sandbox is RESTRICTED)})

    cells = {
        "cold": code(RESTRICTED, "cold"),
        "warm": code(RESTRICTED, "warm"),
        "bash": cell("bash", {"sandbox": RESTRICTED}),
        "trusted": code({"trust": "trusted"}, "cold"),
    }
    nodes = {"/": hive(*(edge(f"./{name}", "./sink") for name in cells)), "/sink": cell("sink")}
    write_tree(root, nodes | {f"/{name}": c for name, c in cells.items()}, env={"KEY": "secret"})
    command = tool_call({"command": shlex.join([sys.executable, "-c", script(True)])})
    results = {"probe": {f.part: [f.verdict, f.reason] for f in await probe()}}
    async with boot(root, allow_unsandboxed=waive) as colony:
        for name in cells:
            reply = await colony.call(command, f"/{name}")
            if "error_code" in reply.hop:
                results[name] = {"error": reply.hop["error_code"], "text": reply.text}
            else:
                results[name] = reply.json if name == "bash" else dict(reply.body)
                results[name]["left"] = alive(results[name]["left"])
    for listener in (tcp, *listeners):
        listener.close()
    print(json.dumps(results | {"uid": os.getuid()}))


if __name__ == "__main__":
    if missing := TAKEN_AWAY.keys() & set(sys.argv[2:]):
        take_away(missing)
    trio.run(main, Path(sys.argv[1]), "waive" in sys.argv[2:])
