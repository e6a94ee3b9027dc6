"""What the routes say of a change: before it, after it, and for its undo."""

import json

from tests.console.stage import TOKEN, TOKENS
from tests.rehearsal.shop import retune
from tests.support.daemon import bearer
from tests.support.trees import cell
from tests.surface.served import NO_SUCH_ID, get, post, refusal, served

SECRETS = {
    "api_key": "literal-one",
    "auth": {"bearer": "literal-two", "token": "${MISSING:-literal-three}", "user": "ann"},
    "args": ["--token", "literal-four", "--api-key=literal-five", "-v"],
    "url": "https://ann:literal-six@shop.example/",
}


async def test_plan_history_and_undo_show_values_and_lines_but_no_secret(tmp_path):
    old = {"prompt": "Be kind.\nBe brief.", "rounds": 3, **SECRETS}
    new = json.loads(json.dumps(SECRETS).replace("literal", "literal-new"))
    change = retune("echo", prompt="Be kind.\nBe thorough.", rounds=4, **new)
    async with served(tmp_path, nodes={"/echo": cell("probe", old)}) as (_, http):
        plan = (await post(http, "/colony/plan", change))["plan"]
        edits = {edit["name"]: edit for edit in plan["edits"]}
        assert edits["params.prompt"]["diff"][1:] == [" Be kind.", "-Be brief.", "+Be thorough."]
        assert (edits["params.rounds"]["old"], edits["params.rounds"]["new"]) == (3, 4)
        assert edits["params.args"]["new"] == ["--token", "[hidden]", "--api-key=[hidden]", "-v"]
        assert edits["params.auth"]["old"]["user"] == "ann" and "literal" not in json.dumps(edits)

        path = (
            "/colony/mutations/" + (await post(http, "/colony/mutations", change))["mutation"]["id"]
        )
        kept = (await get(http, path))["mutation"]
        assert kept["plan"]["edits"] == plan["edits"] and kept["summary"].endswith("of /echo")
        undo = (await post(http, f"{path}/undo?plan=true"))["plan"]
        assert [(e["old"], e["new"]) for e in undo["edits"] if "rounds" in e["name"]] == [(4, 3)]
        assert len((await get(http, "/colony/mutations"))["mutations"]) == 1
        stale = await post(http, f"{path}/undo?if_graph_version=0", status=422)
        assert stale["mutation"]["error_code"] == "stale_graph_version"
        await post(http, f"{path}/undo?if_graph_version={undo['graph_version']}")
        assert refusal(await http.get(f"/colony/mutations/{NO_SUCH_ID}")) == (404, "not_found")


async def test_only_an_operator_reads_deployed_files_in_the_history(tmp_path):
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        http.headers.update(bearer(TOKEN["operator"]))
        files = (await get(http, "/colony/export"))["files"]
        for text in ("first draft\n", "second draft\n"):
            project = {"files": files | {"main/echo/notes.txt": text}}
            done = await post(http, "/colony/deploy", project)
        undone = await post(http, f"/colony/mutations/{done['mutation']['id']}/undo")
        for verdict, line in ((done, "+second draft"), (undone, "+first draft")):
            path = f"/colony/mutations/{verdict['mutation']['id']}"
            assert line in (await http.get(path)).text
            seen = (await http.get(path, headers=bearer(TOKEN["reader"]))).text
            assert "notes.txt" in seen and " draft" not in seen


async def test_bare_cell_is_sandboxed_checked_and_judged_like_any_other(tmp_path):
    def adding(kind, **params):
        return {"diff": {"add_nodes": [{"name": "new", "type": kind, "override_params": params}]}}

    async with served(tmp_path, settings={"gate": {"mode": "enforce"}}) as (_, http):
        for change, code in (
            (adding("agnet"), "unknown_cell_type"),
            (adding("hive"), "schema"),
            (adding("agent", max_rounds="many"), "invalid_params"),
        ):
            assert (await post(http, "/colony/plan", change, 422))["mutation"]["error_code"] == code
        proposed = adding("web_fetch") | {"proposal": {"agent_id": "bot"}}
        held = (await post(http, "/colony/mutations", proposed, 202))["mutation"]
        assert "network" in [finding["code"] for finding in held["gate"]["findings"]]
        await post(http, "/colony/mutations", adding("bash"))
        written = json.loads((tmp_path / "main/new/config.json").read_text())
        assert written["params"]["sandbox"]["network"] == "deny"
        again = await post(http, "/colony/mutations", adding("bash"), 422)
        assert again["mutation"]["error_code"] == "naming_collision"


async def test_every_type_is_described_and_a_templates_example_can_be_planned(tmp_path):
    async with served(tmp_path) as (_, http):
        agent = (await get(http, "/colony/types/agent"))["type"]
        assert agent["params"]["properties"]["max_rounds"]["default"] == 20
        for name in (await get(http, "/colony/types"))["types"]:
            assert (await get(http, f"/colony/types/{name}"))["type"]["name"] == name
        refused = {}
        for name in {row["name"] for row in (await get(http, "/colony/templates"))["templates"]}:
            template = (await get(http, "/colony/template", name=name))["template"]
            needed = (need["name"] for need in template["requires"] if need["kind"] == "env")
            (tmp_path / ".env").write_text("".join(f"{key}=http://localhost\n" for key in needed))
            answer = await http.post("/colony/plan", json=template["example"])
            refused |= {} if answer.is_success else {name: answer.json()["mutation"]["details"]}
        assert refused == {}
        missing = await http.get("/colony/template?name=fetchr")
        assert refusal(missing) == (404, "template_missing") and "'fetcher'" in missing.text


async def test_old_value_of_a_param_that_its_type_calls_secret_is_not_shown(tmp_path):
    params = {"provider": "openai", "model": "m", "api_key": "", "base_url": "http://old.example"}
    async with served(tmp_path, nodes={"/model": cell("llm", params)}) as (_, http):
        plan = await post(http, "/colony/plan", retune("model", base_url="http://new.example"))
        [edit] = plan["plan"]["edits"]
        assert (edit["old"], edit["new"]) == ("[hidden]", "http://new.example")


async def test_operator_who_names_an_agent_gets_that_agents_rehearsal(tmp_path):
    change = retune("echo", rounds=4) | {"proposal": {"agent_id": "bot"}}
    async with served(tmp_path) as (_, http):
        started = (await http.post("/colony/rehearsals", json=change)).json()["rehearsal"]
        await post(http, f"/colony/rehearsals/{started['id']}/cancel")
        assert started["author"] == "bot"
