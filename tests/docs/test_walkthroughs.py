"""The README, the tutorial and the guides, played as a reader would.

A block that names a file is saved. In a `console` block each `$` line is run, and the lines below
it must occur in its output, in order, with `…` for any text. Only the addresses of the daemon and
of outside services are changed.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import PATIENCE, Served, run_colony
from tests.support.openai_server import calls, openai_server_thread

REPOSITORY = Path(__file__).parents[2]
TUTORIAL = REPOSITORY / "docs/tutorial.md"
PAGES = [REPOSITORY / "README.md", TUTORIAL, *sorted(REPOSITORY.glob("docs/guides/*.md"))]
API = "127.0.0.1:7777"
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SERVE = re.compile(r"colony serve((?: \S+)*) &")
# Such a line needs no shell, so it can run in a fork.
PLAIN = re.compile(r"colony [^|<>;&$`*#~]*")
# The commands that a page shows failing.
EXIT_CODES = {
    'colony send / "Are you there?"': 1,
    'colony ask "Where is order B2?" --channel demo --timeout 3': 2,
    "colony deploy --plan": 4,
    "colony deploy --rehearse": 1,
    "colony rehearse": 1,
}
# What a model that has the tool would do with each question.
TOOL_CALLS = {
    "Where is order A7?": ("order", {"id": "A7"}),
    "Where is order B2?": ("order", {"id": "B2"}),
    "Book a repair for Friday.": ("book_repair", {"day": "Friday"}),
    "Add 1234 and 4321.": ("add", {"a": 1234, "b": 4321}),
    "Refund 12.50 for order B2.": ("refund", {"id": "B2", "amount": 12.5}),
    "Can I return a helmet?": ("docs_search", {"query": "return a helmet"}),
    "Remember that I ride a tandem.": ("memory_remember", {"texts": ["Rides a tandem."]}),
    "What do I ride?": ("memory_search", {"query": "rides"}),
    "Why does my chain skip on hills?": ("mechanic", {"task": "A chain skips."}),
}
GIT = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def answer(request):
    """Repeats what a tool said, so an answer shows only what really came from the tool."""
    first, last = request.json["messages"][0], request.json["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    if last["content"] in TOOL_CALLS and "Never use a tool" not in first["content"]:
        return calls(TOOL_CALLS[last["content"]])
    return "Green."


class Reader:
    def __init__(self, folder, stack, model):
        self.folder, self.stack, self.model = folder, stack, model
        self.daemon, self.commands = None, 0
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = GIT | {"PATH": path, "no_proxy": "*"}

    def local(self, text):
        text = text.replace("https://api.openai.com/v1", self.model.url)
        text = text.replace('"bot_token"', f'"base_url": "{self.model.url}", "bot_token"')
        return text.replace(API, self.daemon.api) if self.daemon else text

    def save(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.local(text))
        if name == ".env":
            self.model.listed = [{"id": re.search(r"MODEL=(.*)", text)[1]}]

    def run(self, command):
        if serve := SERVE.fullmatch(command):
            project, *flags = serve[1].split() or ["."]
            env = self.folder / project / ".env"
            env.write_text(self.local(env.read_text()))
            daemon = Served(project, *flags, env=self.env, cwd=self.folder)
            self.daemon = self.stack.enter_context(daemon)
            return ""
        if command in ("kill -9 $!", "kill $!"):
            self.daemon.kill() if "-9" in command else self.daemon.stop()
            return ""
        if command.endswith(" ID"):
            command = command.replace("ID", self.run("colony approvals").split()[0])
        if PLAIN.fullmatch(command):
            _, *arguments = shlex.split(self.local(command))
            done = run_colony(*arguments, env=self.env, cwd=self.folder, merged=True)
        else:
            done = self.in_shell(command)
        assert done.returncode == EXIT_CODES.get(command, 0), (command, done.stdout)
        return done.stdout

    def in_shell(self, command):
        return subprocess.run(
            self.local(command),
            shell=True,
            cwd=self.folder,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )

    def follow(self, transcript):
        for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            output = self.run(command)
            lines = (".*".join(map(re.escape, line.split("…"))) for line in shown)
            assert re.search("(?s:.*)".join(lines), output), (command, output)
            self.commands += 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_does_what_it_shows(page, tmp_path):
    text, folder = page.read_text(), tmp_path / "work"
    folder.mkdir()
    with openai_server_thread(default=answer) as model, ExitStack() as stack:
        reader = Reader(folder, stack, model)
        if "starts from the [tutorial's]" in text:
            for _, name, block in BLOCK.findall(TUTORIAL.read_text()):
                if name:
                    reader.save(name, block)
            reader.run("colony serve &")
        for language, name, block in BLOCK.findall(text):
            if name:
                reader.save(name, block)
            elif language == "console":
                reader.follow(block)
    assert reader.commands > 2
    assert "ada@example.com" not in str([request.body for request in model.requests])
