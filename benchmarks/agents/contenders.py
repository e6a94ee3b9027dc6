"""Starting the provider and the contenders, and reading what they use of the machine."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import stored

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parents[1] / ".bench"
COLONY, LANGGRAPH, PROVIDER = "Colony", "LangGraph, AsyncSqliteSaver", "the provider alone"
OURS = {COLONY: "on_colony.py", PROVIDER: "on_provider.py"}
PEERS = {
    LANGGRAPH: "on_langgraph.py",
    "Pydantic AI, in memory": "on_pydantic_ai.py",
    "OpenAI Agents SDK, SQLite": "on_openai_agents.py",
}
# No proxy, key or tracing service of whoever runs this may reach a contender.
ENVIRONMENT = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
ENVIRONMENT |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}


def peers_python():
    folder, pins = ENVIRONMENTS / "agents", HERE / "requirements.txt"
    installed = folder / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print("installing the peers", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return folder / "bin/python"


@contextmanager
def scratch():
    """A folder on the project's disk: /tmp may be in memory."""
    ENVIRONMENTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ENVIRONMENTS) as folder:
        yield Path(folder)


@contextmanager
def provider(delay=0.0, gap=0.0):
    command = [sys.executable, HERE / "provider.py", str(delay), str(gap)]
    with subprocess.Popen(command, **PIPES) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"


@contextmanager
def running(name, url, folder):
    python = sys.executable if name in OURS else peers_python()
    with subprocess.Popen([python, HERE / (OURS | PEERS)[name], url, folder], **PIPES) as process:
        yield Contender(name, process, folder)


class Turn(NamedTuple):
    first_text: float | None  # seconds, if streamed
    seconds: float
    questions_shown: int


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    turns: list[Turn]

    @property
    def cpu_ms(self):
        return 1000 * self.cpu_seconds / len(self.turns)


class Contender:
    def __init__(self, name, process, folder):
        self._name, self._process, self.folder = name, process, folder
        self._serials = itertools.count()
        self.pid = self._read()

    def new(self, count):
        return [stored.name(next(self._serials)) for _ in range(count)]

    def run(self, conversations, turns, *, first=1, stream=False, may_compact=False):
        """All the conversations at once, each for so many turns. Every answer is checked."""
        job = {"conversations": conversations, "turns": turns, "first": first}
        job |= {"stream": stream, "may_compact": may_compact}
        before = self.cpu_seconds()
        print(json.dumps(job), file=self._process.stdin, flush=True)
        result = self._read()
        used = self.cpu_seconds() - before
        return Run(result["seconds"], used, [Turn(*turn) for turn in result["turns"]])

    def cpu_seconds(self):
        """Of all threads and workers, those that have ended included."""
        family = self._family()
        ended = sum(int(ticks) for fields in family.values() for ticks in fields[13:15])
        # The clock that `clock_getcpuclockid` gives. The ticks in /proc are too coarse for a turn.
        living = sum(time.clock_gettime(~pid << 3 | 2) for pid in family)
        return living + ended / os.sysconf("SC_CLK_TCK")

    def peak_mb(self):
        """The sum of each process's own peak, so shared pages count more than once."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self._family())
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in statuses) * 1024 / 1e6

    def _family(self):
        stats = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
        family = [self.pid]
        for parent in family:
            family += [pid for pid, fields in stats.items() if int(fields[1]) == parent]
        return {pid: stats[pid] for pid in family}

    def _read(self):
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._name} failed")
        return json.loads(line)
