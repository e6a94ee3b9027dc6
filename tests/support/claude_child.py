"""A program with the command line and stream-json output of Claude Code. The prompt is its script.

It runs in a task's workspace and leaves `runs.jsonl` there: one line for each time it started.
"""

import argparse
import json
import os
import signal
import subprocess
import sys

parser = argparse.ArgumentParser()
parser.add_argument("prompt", nargs="?")
parser.add_argument("-p", action="store_true", required=True)
parser.add_argument("--verbose", action="store_true", required=True)
parser.add_argument("--output-format", choices=["stream-json"], required=True)
parser.add_argument("--input-format", choices=["text", "stream-json"], default="text")
for flag in (
    "--model",
    "--permission-mode",
    "--permission-prompt-tool",
    "--max-turns",
    "--max-budget-usd",
    "--allowedTools",
    "--resume",
    "--append-system-prompt",
):
    parser.add_argument(flag)
options = parser.parse_args()
streaming = options.input_format == "stream-json"
session = options.resume or "session-1"


def send(**frame):
    print(json.dumps(frame | {"session_id": session}), flush=True)


def assistant(*blocks):
    send(type="assistant", message={"role": "assistant", "content": list(blocks)})


def say(text):
    assistant({"type": "text", "text": text})


def finish(text, subtype="success", is_error=False, **more):
    more |= {} if text is None else {"result": text}
    more = {"total_cost_usd": 0.25} | more
    send(type="result", subtype=subtype, is_error=is_error, num_turns=2, **more)


def state(name):
    if os.environ.get("CLAUDE_CODE_SDK_READS_SESSION_STATE") == "1":
        send(type="system", subtype="session_state_changed", state=name)


def ask(request_id, **request):
    send(type="control_request", request_id=request_id, request=request)
    line = sys.stdin.readline()
    return json.loads(line)["response"] if line else None


def linger():
    """Leave a grandchild that holds stdout, and say which processes there are."""
    helper = subprocess.Popen(["sleep", "600"])
    say(json.dumps([os.getpid(), helper.pid]))


if streaming:
    prompt = json.loads(sys.stdin.readline())["message"]["content"]
else:
    prompt = (options.prompt or "") + sys.stdin.read()
with open("runs.jsonl", "a") as runs:
    run = {"argv": sys.argv[1:], "prompt": prompt, "env": dict(os.environ), "pid": os.getpid()}
    print(json.dumps(run), file=runs)

if prompt == "mute":
    signal.pause()
if prompt == "refuse":
    sys.exit(f"Invalid API key {os.environ.get('ANTHROPIC_API_KEY')}")
send(type="system", subtype="init", model=options.model or "default-model", cwd=os.getcwd())

match prompt:
    case "work":
        assistant({"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Looking."})
        assistant({"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "ls"}})
        send(type="user", message={"content": [{"type": "tool_result", "tool_use_id": "t1"}]})
        finish("All done.")
    case "ask":
        unknown = ask("r0", subtype="hook_callback")
        answer = ask("r1", subtype="can_use_tool", tool_name="Bash", input={"command": "make"})
        finish(json.dumps([unknown, answer]))
    case "background" | "woken" | "abandon":
        if prompt == "woken":  # The agent has ended already, and only the state tells of more.
            state("running")
        else:
            send(type="system", subtype="task_started", task_id="a", task_type="local_agent")
        send(type="system", subtype="task_started", task_id="s", task_type="local_bash")
        finish("Started.")
        if prompt == "abandon":
            sys.exit(1)
        send(type="system", subtype="task_notification", task_id="a", status="completed")
        send(type="system", subtype="init")
        answer = ask("r1", subtype="can_use_tool", tool_name="Bash", input={})
        finish(answer["response"]["behavior"], total_cost_usd=0.75)
        state("idle")
    case "spend":
        with open(f"{session}.cost", "a") as turns:
            turns.write("x")
            finish("spent", total_cost_usd=0.0315 * turns.tell())
    case "scratch":
        os.mkdir(os.path.join(os.environ.get("CLAUDE_CODE_TMPDIR", "/tmp"), f"c-{os.getpid()}"))
        finish(os.environ["TMPDIR"])
    case "garbage":
        sys.stdout.buffer.write(b"warning\n\xff\xfe\n[1]\n" + b"x" * (17 << 20) + b"\n")
        for frame in ({"message": 5}, {"message": {"content": [7, {"type": "text", "text": 1}]}}):
            send(type="assistant", **frame)
        send(type="control_request", request=[])
        send(type="rate_limit_event", rate_limit_info={"status": "allowed"})
        finish("y" * (2 << 20))
    case "flood":
        for number in range(int(os.environ.get("FLOOD", 300))):
            say(str(number))
        finish("flooded")
    case "throttled":
        finish("API Error: 429 rate_limit_error", is_error=True)
    case "max_turns":
        finish(None, "error_max_turns", True, errors=["Reached maximum number of turns (2)"])
    case "leak":
        say(f"The key is {os.environ['ANTHROPIC_API_KEY']}")
        finish(os.environ["ANTHROPIC_API_KEY"])
    case "die":
        os.kill(os.getpid(), signal.SIGKILL)
    case "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        linger()
        signal.pause()
    case "linger":
        linger()
        finish("left one behind")
    case "overstay":
        finish("done, and still here")
        signal.pause()
    case _:
        finish(f"{len(prompt)} characters")

if streaming:
    sys.stdin.read()
