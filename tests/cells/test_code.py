import os
import signal
import subprocess
import sys

import pytest
import trio

from cells.code import CodeCell
from colony.cell import Invalid
from colony.model.ids import new_id
from colony.process import lineage
from tests.cell.processes import RESTRICTED, alive, death_of
from tests.support.colony import boot, boot_cell
from tests.support.trees import cell, edge, hive, says, write_tree

MODES = ("cold", "warm", "resident")
# Runs the text of the message, so that one cell serves many cases.
OBEY = "import json, sys\nexec(json.load(sys.stdin)['body']['messages'][0]['text'])"
PID = "import os; print(json.dumps({'header': {'pid': os.getpid(), 'server': os.getppid()}}))"


def code(script=OBEY, mode="cold", contract=None, cell_keys=None, **params):
    source = {"script_inline": script} if script is not None else {}
    params = {"runner": "python3", "runner_mode": mode, "sandbox": RESTRICTED, **source, **params}
    return cell("code", params, contract, **cell_keys or {})


def boot_cells(root, **cells):
    nodes = {"/": hive(*(edge(f"./{name}", "./sink") for name in cells)), "/sink": cell("sink")}
    return boot(write_tree(root, nodes | {f"/{name}": c for name, c in cells.items()}))


def without_time(hop):
    assert isinstance(hop["duration_ms"], int)
    return {key: value for key, value in hop.items() if key != "duration_ms"}


async def test_script_reads_envelope_body_and_params_without_credentials(tmp_path):
    script = "import json, sys; print(json.dumps({'seen': json.load(sys.stdin), 'messages': []}))"
    hidden = {"API_KEY": "a", "auth": "b", "deep": [{"bot_token": "c", "tokens": 1}]}
    async with boot_cell(tmp_path, code(script, window=4, **hidden)) as colony:
        reply = await colony.call(says("é🐜"), context={"chat": 1}, hop={"n": 2})
    envelope, body, params = reply.body["seen"].values()
    assert envelope.pop("ttl") > 0
    assert envelope == {
        "header": {"context": {"chat": 1}, "hop": {"n": 2}},
        "target": "/cell",
        "trace_id": reply.message.trace_id,
    }
    assert body == says("é🐜")
    assert params.keys() == {"runner", "runner_mode", "sandbox", "window", "deep"}
    assert params["deep"] == [{"tokens": 1}]
    assert without_time(reply.hop) == {"exit_code": 0, "had_stderr": False}
    assert reply.context == {"chat": 1}


# Each fails on purpose at its end, so the reply shows all that it printed.
SCRIPTS = {
    "print": "print('é', __name__, sys.argv, sys.stdin.fileno())",
    "descriptor": "os.write(1, os.read(0, 9)); os.write(2, b'e')",
    "device names": "open('/dev/stdout', 'w').write(open('/dev/stdin').read(9))",
    "subprocess": "import subprocess; subprocess.run('head -c 9; echo e >&2', shell=True)",
    "rewrapped": "out = io.TextIOWrapper(sys.stdout.buffer); out.write('w')\ndef cycle(): pass",
    "detached": "sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print('d')",
    "closed": "print('c'); sys.stdout.close(); os.close(1); sys.stdin.close()",
    "logging": "import logging; logging.warning('careful')",
    "exception": "def f(): raise KeyError('k')\nf()",
    "exit text": "sys.exit('why')",
    "exit wraps": "print('x'); sys.exit(258)",
    "hard exit": "print('kept', flush=True); os._exit(7)",
    "atexit": "import atexit; atexit.register(print, 'last'); print('first')",
    "threads": "from concurrent.futures import *; p = ThreadPoolExecutor(); p.submit(print, 't')",
    "fork": "pid = os.fork()\nif pid: os.waitpid(pid, 0)\nprint(bool(pid))",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "globals": "print('seen' in globals()); seen = 1",
    "warning": "print(1 is 1)",
    "syntax": "def (:",
    "large": "print('x' * 200_000); sys.stderr.write('y' * 30_000)",
}


async def test_cold_and_warm_give_what_a_plain_interpreter_gives(tmp_path):
    scripts = [f"import io, os, sys\n{script}\nsys.exit(9)" for script in SCRIPTS.values()]
    cells = {f"{m}{n}": code(s, m) for n, s in enumerate(scripts) for m in ("cold", "warm")}
    async with boot_cells(tmp_path, **cells) as colony:
        for number, (name, script) in enumerate(zip(SCRIPTS, scripts, strict=True)):
            argv = [sys.executable, "-S", "-Xutf8", "-c", script]
            plain = subprocess.run(argv, input='{"envelope"', capture_output=True, text=True)
            for mode in ("cold", "cold", "warm", "warm"):
                reply = await colony.call(says("hi"), f"/{mode}{number}")
                stdout, _, stderr = reply.text.partition("\n##meclaw-stderr-start##\n")
                assert (stdout, reply.hop["exit_code"]) == (plain.stdout, plain.returncode), name
                # Newer interpreters quote the source of `-c` in a traceback.
                unquoted = [
                    [line for line in text.splitlines() if not line.startswith("    ")]
                    for text in (stderr.removesuffix("##meclaw-stderr-end##"), plain.stderr)
                ]
                assert unquoted[0] == unquoted[1], name


FAILURES = [
    ("print('o'); sys.exit(3)", "script_failed", {"exit_code": 3, "had_stderr": False}, "o\n"),
    ("1 / 0", "script_failed", {"exit_code": 1, "had_stderr": True}, "ZeroDivisionError"),
    (
        "import os; os.kill(os.getpid(), 9)",
        "script_failed",
        {"exit_code": -1, "had_stderr": False},
        "signal",
    ),
    (
        "while True: print('x' * 1_000_000)",
        "script_failed",
        {"exit_code": -1, "had_stderr": False},
        "more than 67108864 bytes",
    ),
    (
        "sys.stderr.write('e' * 3_000_000); sys.exit(1)",
        "script_failed",
        {"exit_code": 1, "had_stderr": True},
        "e… [truncated, 3000046 bytes total]",
    ),
    *(
        (f"print({text!r})", "invalid_json", {"exit_code": 0, "had_stderr": False}, cause)
        for text, cause in {
            "": "is empty",
            '{"a": "cut': "not JSON",
            "3": "number",
            "[3]": "number",
            '{"header": []}': "header",
        }.items()
    ),
    ("print([{}, 3])", "multi_send_not_declared", {}, "multi_send_capable"),
    ("""print('{"header": {"n": "1"}}')""", "contract_violation", {}, "hop.n"),
]


@pytest.mark.parametrize("mode", MODES)
async def test_bad_script_costs_one_message_and_names_the_cause(tmp_path, mode):
    contract = {"emits": {"hop": {"n": {"type": "number", "required": False}}}}
    async with boot_cell(tmp_path, code(mode=mode, contract=contract)) as colony:
        for script, error_code, more, cause in FAILURES:
            reply = await colony.call(says(script))
            hop = {"finish_reason": "error", "error_code": error_code, **more}
            assert without_time(reply.hop) == hop, script
            assert cause in reply.text
            assert reply.body["messages"][0]["id"] == ""
            assert "pid" in (await colony.call(says(PID))).hop


async def test_message_that_cannot_be_encoded_is_invalid_input(tmp_path):
    # Ingress limits the nesting of a body, but not of an upload that the body points to.
    blob_id, deep = new_id(), b'{"messages": ' + b"[" * 300 + b"]" * 300 + b"}"
    async with boot_cell(tmp_path, code()) as colony:
        colony.runtime.services.blobs.write(blob_id, deep)
        reply = await colony.call({"messages": [{"messages_id": blob_id}]})
    assert reply.hop == {"finish_reason": "error", "error_code": "invalid_input"}


async def test_sandbox_that_cannot_be_applied_runs_nothing(tmp_path):
    sandbox = RESTRICTED | {"filesystem": {"write": [str(tmp_path), str(tmp_path / "gone")]}}
    async with boot_cell(tmp_path, code(sandbox=sandbox)) as colony:
        reply = await colony.call(says(f"open('{tmp_path}/ran', 'w')"))
    assert reply.hop == {"finish_reason": "error", "error_code": "io_error"}
    assert reply.text.startswith(f"sandbox not applied: cannot grant {tmp_path}/gone")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("mode", MODES)
async def test_slow_script_is_killed(tmp_path, mode):
    async with boot_cell(tmp_path, code(mode=mode, external_timeout_ms=50)) as colony:
        for script in ("while True: pass", "while True: sys.stderr.write('e' * 99_999)"):
            reply = await colony.call(says(script))
            assert without_time(reply.hop)["error_code"] == "script_timeout"
            assert reply.text == "script timed out"
            assert (
                len(lineage.members(colony.runtime.services.children.run)) == 1
            )  # the fork server


async def test_several_emissions_go_in_order_and_all_or_none(tmp_path):
    contract = {"multi_send_capable": True, "emits": {"hop": {"n": {"type": "number"}}}}
    emit = "print(json.dumps([{'header': {'n': n, 'exit_code': 5}} for n in %s]))"
    async with boot_cell(tmp_path, code(contract=contract)) as colony:
        replies = await colony.send(says(emit % [1, 2, 3]))
        assert [(r.hop["n"], r.hop["exit_code"]) for r in replies] == [(1, 0), (2, 0), (3, 0)]
        assert await colony.send(says(emit % [])) == []
        refused = await colony.call(says(emit % [1, "two"]))
        assert refused.hop["error_code"] == "contract_violation"


async def test_modes_differ_in_what_they_keep(tmp_path):
    count = "n = globals().get('n', 0) + 1; import os; "
    count += "print(json.dumps({'header': {'n': n, 'pid': os.getpid()}}))"
    async with boot_cells(tmp_path, **{mode: code(mode=mode) for mode in MODES}) as colony:
        kept = {}
        for mode in MODES:
            first, second = [(await colony.call(says(count), f"/{mode}")).hop for _ in range(2)]
            kept[mode] = (first["pid"] == second["pid"], second["n"])
    assert kept == {"cold": (False, 1), "warm": (True, 1), "resident": (True, 2)}
    assert not alive(second["pid"])


async def test_idle_cell_holds_no_process_unless_it_is_resident(tmp_path):
    soon = {"idle_timeout_ms": 1}
    async with boot_cells(tmp_path, **{m: code(mode=m, cell_keys=soon) for m in MODES}) as colony:
        hop = (await colony.call(says(PID), "/warm")).hop
        await death_of(hop["pid"])
        await death_of(hop["server"])
        resident = (await colony.call(says(PID), "/resident")).hop["pid"]
        await death_of((await colony.call(says(PID), "/warm")).hop["pid"])
        assert (await colony.call(says(PID), "/resident")).hop["pid"] == resident


async def test_worker_or_server_killed_between_messages_costs_none(tmp_path):
    async with boot_cell(tmp_path, code(mode="warm")) as colony:
        hop = (await colony.call(says(PID))).hop
        for victim in ("pid", "server"):
            os.kill(hop[victim], signal.SIGKILL)
            await death_of(hop[victim])
            await death_of(hop["pid"])
            hop, before = (await colony.call(says(PID))).hop, hop
            assert hop[victim] != before[victim]


async def test_messages_run_side_by_side(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    async with (
        boot_cell(tmp_path, code(mode="warm", sandbox=None)) as colony,
        trio.open_nursery() as nursery,
    ):
        # Opening one end waits for the other.
        for end in "rw":
            nursery.start_soon(colony.call, says(f"open('{fifo}', '{end}'); {PID}"))
    assert len({heard.hop["pid"] for heard in colony.heard}) == 2


async def test_worker_inherits_nothing_of_another_cell(tmp_path):
    search = """
import json, os, re
found, memory = 0, open("/proc/self/mem", "rb", buffering=0)
for line in open("/proc/self/maps").readlines():
    if line.split()[1] == "rw-p":
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        data = os.pread(memory.fileno(), end - start, start)
        found += len(re.findall(b"hunter[2]-of-another", data))
print(json.dumps({"header": {"found": found, "fds": len(os.listdir("/proc/self/fd"))}}))
"""
    other = code(f"{OBEY} # hunter2-of-another", "warm", key="hunter2-of-another")
    async with boot_cells(tmp_path, other=other, searcher=code(search)) as colony:
        alone = (await colony.call(says("hi"), "/searcher")).hop
        await colony.call(says(f"{PID} # hunter2-of-another"), "/other")
        beside = (await colony.call(says("hi"), "/searcher")).hop
        told = (await colony.call(says("hunter2-of-another"), "/searcher")).hop
    assert (beside["found"], beside["fds"]) == (0, alone["fds"])
    assert told["found"] > 0


async def test_large_script_and_large_body(tmp_path):
    echo = "import json, sys\nprint(json.dumps(json.load(sys.stdin)['body']))"
    script = f"PAD = {'p' * 150_000!r}\n{echo}"
    body = says("é" * 1_000_000)
    async with boot_cell(tmp_path, code("\ufeff" + script.replace("\n", "\r\n"))) as colony:
        assert [(await colony.call(body)).body for _ in range(2)] == [body, body]


async def test_script_file_is_read_in_the_sandbox_and_anew_when_cold(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    path = folder / "step.py"
    granted = RESTRICTED | {"filesystem": {"read": [str(folder)]}}
    cells = {
        "granted": code(None, script_path=str(path), sandbox=granted),
        "denied": code(None, script_path=str(path)),
    }
    (folder / "helper.py").write_text(
        "import json\ndef say(**hop): print(json.dumps({'header': hop}))"
    )
    async with boot_cells(tmp_path / "root", **cells) as colony:
        for version in (1, 1, 2):
            path.write_text(f"\ufeffimport helper\r\nhelper.say(v={version}, file=__file__)\r\n")
            hop = (await colony.call(says("hi"), "/granted")).hop
            assert (hop["v"], hop["file"]) == (version, str(path))
        denied = await colony.call(says("hi"), "/denied")
    assert denied.hop["exit_code"] == 2
    assert "Permission denied" in denied.text


@pytest.mark.parametrize(
    ("params", "key"),
    [
        ({"runner": "node", "script_inline": ""}, "runner"),
        ({}, "script_inline"),
        ({"script_inline": "", "script_path": "a.py"}, "script_inline"),
        ({"script_inline": "", "runner_mode": "resident", "max_concurrency": 2}, "max_concurrency"),
        ({"script_inline": "", "external_timeout_ms": 0}, "external_timeout_ms"),
        ({"script_inline": "", "sandbox": {"trust": "some"}}, "sandbox.trust"),
    ],
)
def test_bad_params_are_refused_by_key(params, key):
    with pytest.raises(Invalid) as refusal:
        CodeCell.parse({"runner": "python3"} | params)
    assert refusal.value.key == key


async def test_script_learns_which_cell_and_message_it_follows(tmp_path):
    script = "import json, sys; print(json.dumps({'header': json.load(sys.stdin)['envelope']}))"
    nodes = {"/a": code("print('{}')"), "/b": code(script), "/sink": cell("sink")}
    nodes["/"] = hive(edge("./a", "./b"), edge("./b", "./sink"))
    async with boot(write_tree(tmp_path, nodes)) as colony:
        reply = await colony.call(says("go"), "/a")
    assert (reply.hop["reply_to"], reply.hop["parent_message_id"]) == ("/a", reply.message.trace_id)
