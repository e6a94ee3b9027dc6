"""An agent's deploy goes through the gate, and its code waits for the gate's answer."""

from contextlib import asynccontextmanager

from colony.cell import Cell
from colony.model.message import Role
from colony.runtime.rewiring.verdicts import Origin
from tests.support.colony import NoParams, boot
from tests.support.projects import bundle, deploy, deployed, undo
from tests.support.trees import cell, edge, hive, tool_call

ADA = Origin(role=Role.AGENT, agent="ada")
SETTINGS = {"gate": {"mode": "enforce"}}
WHY = {"rationale": "Better.", "expected_outcome": "Fewer errors.", "evidence": {"n": 1}}


def importer(imported):
    class Importer(Cell):
        params_class = NoParams

        @classmethod
        def powers(cls, params):
            return []

        @classmethod
        async def prepare(cls, params, directory, children):
            imported.append((directory / "tool.py").read_text())

        async def handle(self, delivery):
            return []

    return {"cell_types": {"importer": Importer}}


def project(code="old", *edges, files=None, label="a"):
    nodes = {
        "/": hive(edge("./tool", "./out"), *edges),
        "/out": cell("sink") | {"description": label},
    }
    nodes["/tool"] = cell("importer", {"key": "${KEY}"})
    return bundle(nodes, {"main/tool/tool.py": code, "colony.json": SETTINGS, **(files or {})})


@asynccontextmanager
async def guarded(root, imported):
    env = {"KEY": "value-of-key"}
    async with deployed(root, project(), env, SETTINGS, **importer(imported)) as colony:
        yield colony


async def propose(colony, source, expected):
    return await deploy(colony, source, expected, origin=ADA, proposal=WHY)


async def approve(colony, held):
    verdict = await colony.runtime.held_mutations.decide(held["id"], "approve", "ann")
    return verdict.document["mutation"]


async def test_new_code_is_held_and_imported_only_once_approved_even_after_a_restart(tmp_path):
    async with guarded(tmp_path, imported := []) as colony:
        assert (await colony.runtime.deploys.plan(project("new"), ADA)).outcome == "valid"
        held = await propose(colony, project("new"), "held")
        assert "reads ${KEY}, and changes its files" in str(held["gate"]["findings"])
        assert (tmp_path / "main/tool/tool.py").read_text() == "old"
    async with boot(tmp_path, **importer(imported)) as colony:
        assert set(imported) == {"old"}
        approved = await approve(colony, held)
        assert (approved["outcome"], imported[-1]) == ("committed", "new")
        await undo(colony, approved)
        assert imported[-1] == (tmp_path / "main/tool/tool.py").read_text() == "old"


async def test_held_deploy_does_not_take_back_what_was_deployed_meanwhile(tmp_path):
    async with guarded(tmp_path, []) as colony:
        held = await propose(colony, project("new"), "held")
        await deploy(colony, project(label="b"))
        assert (await approve(colony, held))["error_code"] == "approval_outdated"


async def test_checks_templates_and_shared_files_wait_for_a_person(tmp_path):
    async with guarded(tmp_path, []) as colony:
        for path, text, named in (
            ("checks.py", "", "checks.py"),
            ("templates/t/template.json", {"name": "t"}, "the template t"),
            ("main/shared.py", "", "shared.py"),
        ):
            held = await propose(colony, project(files={path: text}), "held")
            assert named in str(held["gate"]["findings"])


async def test_only_an_operator_changes_settings_or_wires_mutations_or_secrets(tmp_path):
    ref = {"cell": {"type": "ref", "template": "${KEY}"}}
    sources = [
        project("old", edge("./out", "/colony/mutations")),
        project("old", edge(".", "./out", "hop.x == '${KEY}'")),
        project(files={"colony.json": {"gate": {"mode": "off"}}}),
        project(files={"main/h/config.json": hive(ports=["${KEY}"])}),
    ]
    async with guarded(tmp_path, []) as colony:
        for source in (*sources, project(files={"main/r/config.json": ref})):
            refused = await propose(colony, source, "rejected")
            assert refused["error_code"] == "operator_only"
            assert "value-of-key" not in str(refused)
        for source in sources:
            await deploy(colony, source)


async def test_agent_cannot_make_an_operators_change_count_as_deployed(tmp_path):
    async with guarded(tmp_path, []) as colony:
        await colony.mutate({"add_edges": [edge(".", "./out")]})
        await propose(colony, project("old", edge(".", "./out")), "unchanged")
        assert (await deploy(colony, project(), "unchanged"))["deploy"]["drift"]


async def test_a_hive_in_the_place_of_a_filter_is_a_new_way(tmp_path):
    def filtered(config):
        nodes = {"/": hive(edge(".", "./filter"), edge("./filter", "./fetch")), "/filter": config}
        return bundle(nodes | {"/fetch": cell("web_fetch")}, {"colony.json": SETTINGS})

    async with deployed(tmp_path, filtered(cell("sink")), {}, SETTINGS) as colony:
        held = await propose(colony, filtered(hive()), "held")
        assert "/filter gets a new way" in str(held["gate"]["findings"])


async def test_python_tool_takes_a_neighbours_edit_and_an_agents_is_not_imported(tmp_path):
    module = (
        "from colony.sdk import tool\nfrom prices import PRICE\n\n"
        '@tool(read_only=True)\ndef price() -> int:\n    """The price."""\n    return PRICE\n'
    )

    def shop(prices):
        nodes = {"/": hive(edge("./cell", "./out")), "/out": cell("sink")}
        nodes["/cell"] = cell("python", {"file": "tools.py"})
        files = {"main/cell/tools.py": module, "main/cell/prices.py": prices}
        return bundle(nodes, files | {"colony.json": SETTINGS})

    async def price():
        return (await colony.call(tool_call({"name": "price", "arguments": {}}))).text

    async with deployed(tmp_path, shop("PRICE = 1"), None, SETTINGS) as colony:
        verdict = await deploy(colony, shop("PRICE = 2"))
        assert await price() == "2"
        # An import of this would refuse it, as the approval shows.
        held = await propose(colony, shop("\nPRICE = missing"), "held")
        assert "NameError" in (await approve(colony, held))["details"]
        refused = await deploy(colony, shop("\nPRICE = missing"), "rejected")
        assert refused["details"].startswith("main/cell/prices.py:2: NameError")
        await undo(colony, verdict)
        assert await price() == "1"
