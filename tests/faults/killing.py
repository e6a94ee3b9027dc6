"""What the kill runs share: a daemon that is started, put to work and killed, again and again.

Each run of the daemon is forked from a process that has imported it, which only saves time.
Every other run commits each journal entry alone, since group commit can hide a split transaction.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import socket
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import httpx2

from tests.support.databases import opened

PATIENCE = 120


def run_daemon(root, notices, ungrouped):
    from colony.cli import main
    from colony.storage import journal

    if ungrouped:
        assert journal._ENTRIES_PER_COMMIT > 1  # Setting a name that has gone would do nothing.
        journal._ENTRIES_PER_COMMIT = 1
    os.environ["NOTIFY_SOCKET"] = notices
    sys.path.append(f"{root}/installed")  # A trial may bring cell types of its own.
    main(["--root", root, "--api", "127.0.0.1:0", "--log-stderr", "off"])


class Trial:
    """A subclass writes the tree, and gives `workers` and `verdict`."""

    preload = ()
    rows_per_life = 600  # at most

    def __init__(self, root, seed):
        self.root, self.random = root, random.Random(seed)
        self.committed = set()  # the ids of mutations
        self.numbers = itertools.count()
        self.ungrouped = itertools.cycle([False, True])
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload(
            ["colony.cli.run", "colony.surface.server", *self.preload]
        )
        self.http = httpx2.Client(timeout=PATIENCE, trust_env=False)
        self.process = self.url = None

    def workers(self):
        """Functions of a `Random`. Each runs in a thread until the kill cuts it off."""
        raise NotImplementedError

    def verdict(self):
        """Given a running daemon: what was done, and the counts of broken promises."""
        raise NotImplementedError

    def start(self):
        name = f"@colony-kills-{uuid.uuid4()}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind("\0" + name[1:])
            notices.settimeout(PATIENCE)
            self.process = self.forks.Process(
                target=run_daemon, args=(str(self.root), name, next(self.ungrouped)), daemon=True
            )
            self.process.start()
            if self.random.random() < 0.1:  # Die during the boot as well, now and then.
                self.process.join(self.random.uniform(0, 0.15))
                return False
            self.url = notices.recv(4096).decode().rpartition(" ")[2]
        return True

    def kill(self):
        assert self.process.is_alive(), f"the daemon ended by itself: {self.process.exitcode}"
        self.process.kill()
        self.process.join()

    def get(self, path, **query):
        return self.http.get(self.url + path, params=query).raise_for_status().json()

    def mutate(self, document, path="/colony/mutations"):
        verdict = self.http.post(self.url + path, json=document).json()
        assert verdict.get("mutation", {}).get("outcome") == "committed", (document, verdict)
        self.committed.add(verdict["mutation"]["id"])
        return verdict["mutation"]["id"]

    def held_calls(self):
        return [
            held for held in self.get("/colony/approvals")["approvals"] if held["kind"] == "call"
        ]

    def decide(self, held, decision):
        url = f"{self.url}/colony/approvals/{held['id']}"
        self.http.post(url, json={"decision": decision}).raise_for_status()

    def rows(self, file, sql):
        """A row of one column is just its value."""
        with opened(self.root / file) as connection:
            return [row if len(row) > 1 else row[0] for row in connection.execute(sql)]

    def drain(self, step):
        """Repeat `step` until no message is left. Returns how many are stuck, if it stalls."""
        state = """SELECT (SELECT count(*) FROM deliveries) + (SELECT count(*) FROM deferred),
            (SELECT max(seq) FROM message_log)"""
        last, moved = None, time.monotonic()
        while (now := self.rows("colony.db", state)[0])[0]:
            if now != last:
                last, moved = now, time.monotonic()
            elif time.monotonic() - moved > PATIENCE / 4:
                break
            step()
            self.process.join(0.05)
        return now[0]

    def let_live(self, failures):
        """Count a life in log rows and not in seconds, so that a busy machine tests as much."""
        last = "SELECT coalesce(max(seq), 0) FROM message_log"
        goal = self.rows("colony.db", last)[0] + self.random.randrange(self.rows_per_life)
        deadline = time.monotonic() + 10
        while not failures and self.rows("colony.db", last)[0] < goal:
            if time.monotonic() > deadline:
                break
            self.process.join(0.02)
        self.process.join(self.random.uniform(0, 0.03))

    def one_life(self):
        failures = []

        def until_the_kill(work, chance):
            try:
                work(chance)
            except httpx2.TransportError:
                pass
            except BaseException as error:
                failures.append(error)

        threads = []
        if self.start():
            for work in self.workers():
                chance = random.Random(self.random.random())
                threads.append(threading.Thread(target=until_the_kill, args=(work, chance)))
                threads[-1].start()
            self.let_live(failures)
        self.kill()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]

    def run(self, kills):
        try:
            for _ in range(kills):
                self.one_life()
            while not self.start():
                self.kill()
            return self.verdict()
        finally:
            self.process.kill()
            self.http.close()


def main(trial_class, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder for the colony, to look into later")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if asked.keep:
            asked.keep.mkdir()
        root = Path(asked.keep or folder).resolve()
        done, broken = trial_class(root, asked.seed).run(asked.kills)
    print(json.dumps({"kills": asked.kills, "seed": asked.seed, **done, **broken}, indent=2))
    sys.exit(any(broken.values()))
