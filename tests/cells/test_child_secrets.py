"""No child's output carries a secret into a reply, a trace, `/health` or the log."""

import pytest
from structlog.testing import capture_logs

from tests.support.bridges import leaks
from tests.support.colony import boot_cell
from tests.support.daemon import serve
from tests.support.harnesses import harness, run_task
from tests.support.trees import cell, says, tool_call

SECRET = "s3cr3t-v4lue-0123456789"
COMPLAIN = 'echo "usage: $*" >&2; exit 2'


async def shown(colony, logs):
    async with serve(colony) as http:
        return [(await http.get("/health")).text, repr(logs), repr([h.body for h in colony.heard])]


@pytest.mark.parametrize("args", [["--token=${PAT}"], ["--login", "me:${PAT}"]])
async def test_an_mcp_server_that_echoes_its_arguments(tmp_path, args):
    config = cell("mcp", {"command": "sh", "args": ["-c", COMPLAIN, "sh", *args]})
    with capture_logs() as logs:
        async with boot_cell(tmp_path, config, env={"PAT": SECRET}) as colony:
            await colony.call(tool_call({"name": "echo"}))
            places = await shown(colony, logs)
    assert all("usage: " in place and "[redacted]" in place for place in places)
    assert leaks(tmp_path, [SECRET], *places) == []


async def test_a_harness_that_echoes_its_arguments(tmp_path):
    config = harness(tmp_path, extra_args=["--unknown=${PAT}"])
    with capture_logs() as logs:
        async with boot_cell(tmp_path / "root", config, env={"PAT": SECRET}) as colony:
            result = await run_task(colony, "t", "work")
            places = await shown(colony, logs)
    assert "unrecognized arguments: [redacted]" in result.text
    assert leaks(tmp_path / "root", [SECRET], *places) == []


@pytest.mark.parametrize("ending", ["print('{}')", "print(value); sys.exit(1)"])
async def test_a_script_that_prints_a_secret(tmp_path, ending):
    script = f"import sys; value = '${{PAT}}'; print('got', value, file=sys.stderr); {ending}"
    config = cell("code", {"runner": "python3", "script_inline": script})
    with capture_logs() as logs:
        async with boot_cell(tmp_path, config, env={"PAT": SECRET}) as colony:
            await colony.send(says("go"))
            places = await shown(colony, logs)
    assert "got [redacted]" in "".join(places)
    assert leaks(tmp_path, [SECRET], *places) == []


async def test_a_command_that_prints_a_secret_also_across_the_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    env = {"DB": "postgres://me:pa55w0rd-of-db@db/x", "PLACE": "/srv/shop/data"}
    async with boot_cell(tmp_path, cell("bash", {"max_bytes": 100}), env=env) as colony:

        async def run(command):
            return await colony.call(tool_call({"command": command}))

        assert (await run("echo $SHOP_TOKEN")).text == "[redacted]\n"
        assert "\n[redacted]\n" in (await run("echo $SHOP_TOKEN >&2")).text
        dotenv = (await run(f"cat {tmp_path}/.env")).text
        assert "me:[redacted]@db" in dotenv
        assert "/srv/shop/data" in dotenv
        cut = await run("printf %s $SHOP_TOKEN $SHOP_TOKEN $SHOP_TOKEN $SHOP_TOKEN $SHOP_TOKEN")
        assert cut.text.startswith("[redacted]" * 4 + "… [truncated")
