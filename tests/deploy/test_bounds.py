"""What a deploy says about a large project takes bounded work."""

from colony.model import lines
from colony.mutation import edits
from colony.runtime.rewiring import deploys
from tests.support.projects import bundle, deploy, deployed
from tests.support.trees import cell, edge, hive


async def test_a_refusal_lists_its_first_faults_and_reads_their_file_once(tmp_path, monkeypatch):
    monkeypatch.setattr(deploys, "MAX_FAULTS", 5)
    faulty = bundle({"/": hive(*(edge(".", f"./missing{n}") for n in range(8)))})
    async with deployed(tmp_path, bundle({})) as colony:
        lines._lines.cache_clear()
        verdict = await deploy(colony, faulty, "rejected")
    assert len({fault["line"] for fault in verdict["violations"]}) == 5
    assert verdict["details"].endswith("and 3 more")
    assert lines._lines.cache_info().misses == 1


async def test_a_plan_gives_sizes_once_it_has_compared_enough_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(edits, "MAX_COMPARED", 150)

    def project(line):
        files = {f"main/rows/{name}.txt": f"{line}\n" * 10 for name in "ab"}
        return bundle({"/rows": cell("store", {"schema": {"t": {"a": "text"}}})}, files)

    async with deployed(tmp_path, project("old")) as colony:
        plan = (await colony.runtime.deploys.plan(project("new"))).document["plan"]
    first, second = plan["deploy"]["changes"]
    assert "+new" in first["diff"]
    assert "diff" not in second
    assert second["new_bytes"] == 40
