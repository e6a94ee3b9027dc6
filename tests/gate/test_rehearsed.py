"""The gate rehearses an agent's change before it decides."""

import json

import click
import trio
from attrs import evolve

from colony.cli.approvals import held_lines
from colony.model.bundle import Bundle
from colony.runtime.gate import approvals
from tests.gate.shop import PROPOSAL, codes
from tests.rehearsal.shop import AGENT, CAREFUL, CHECKS, HASTY, open_shop, refunds, retune
from tests.support.colony import PATIENCE, boot

GATE = {"gate": {"mode": "enforce", "rehearse": 20}}
JUDGED = CHECKS.replace("check\n\n", "check, judge\n\n") + 'polite = judge("Kind.", model="/model")'


async def propose(shop, change, origin=AGENT):
    verdict = await shop.colony.runtime.rewirer.submit(change | {"proposal": PROPOSAL}, origin)
    return verdict.document["mutation"]


def prompt(shop):
    return shop.colony.runtime.topology.nodes["/support"].config.params["instructions"]


async def exported(shop):
    files = dict((await shop.colony.runtime.deploys.export()).files)
    await shop.colony.runtime.deploys.deploy(Bundle(files))
    return files


async def test_a_worse_change_is_refused_and_an_unclear_one_is_held_with_its_report(tmp_path):
    async with open_shop(tmp_path, settings=GATE) as shop:
        await shop.talk(*refunds(6), "hello xyzzy")
        refused = await propose(shop, retune("support", instructions=HASTY))
        assert (refused["outcome"], refused["error_code"]) == ("rejected", "gate_refused")
        assert "looks_before_it_pays went from 100% to 14%" in refused["details"]
        assert refused["rehearsal"]["verdict"] == "worse" and "refund 1" not in json.dumps(refused)
        held = await propose(shop, retune("support", instructions="Be rude."))
        assert (held["outcome"], codes(held)) == ("held", {"rehearsal"})
        assert prompt(shop) == CAREFUL
    async with boot(tmp_path, {"door": shop.door_type()}) as colony:
        (listed,) = await colony.runtime.journal.read(approvals.listed)
        assert (listed["rehearsal"]["verdict"], listed["rehearsal"]["changed"]) == ("unclear", 7)
        printed = click.unstyle("\n".join(held_lines(listed, full=True)))
        assert "xyzzy, you fool" in printed and "unclear: " in printed
        await colony.runtime.eraser.erase("hello xyzzy", None, vacuum=True)
        (listed,) = await colony.runtime.journal.read(approvals.listed)
        assert listed["rehearsal"]["changed"] == 7
        files = [*tmp_path.glob("colony.db*"), *tmp_path.glob("gate.*")]
        assert [file.name for file in files if b"xyzzy" in file.read_bytes()] == []
        done = await colony.runtime.held_mutations.decide(held["id"], "approve", "olga")
        assert done.outcome == "committed"


async def test_an_operator_does_not_wait_for_a_rehearsal_and_makes_it_void(tmp_path):
    async with open_shop(tmp_path, settings=GATE) as shop:
        await shop.talk(*refunds(6))
        runtime, outcomes = shop.colony.runtime, []

        async def proposing():
            outcomes.append(await propose(shop, retune("support", instructions=HASTY)))

        with trio.fail_after(3 * PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(proposing)
                while not runtime.rehearsals.recent():
                    await trio.sleep(0.01)
                await shop.apply(retune("support", instructions=f"{HASTY} Really."))
                assert [one.state for one in runtime.rehearsals.recent()] == ["running"]
        assert [one.verdict for one in runtime.rehearsals.recent()] == ["same", "worse"]
        assert outcomes[0]["rehearsal"]["graph_version"] == runtime.topology.version


async def test_an_agents_deploy_is_rehearsed(tmp_path):
    async with open_shop(tmp_path, settings=GATE) as shop:
        await shop.talk(*refunds(6))
        files = await exported(shop)
        hasty = {
            name: text.replace(CAREFUL.encode(), HASTY.encode()) for name, text in files.items()
        }
        verdict = await shop.colony.runtime.deploys.deploy(Bundle(hasty), AGENT)
        assert "came out worse" in verdict.document["mutation"]["details"]


async def test_no_agent_changes_the_checks_or_the_judges_model_alone_in_any_mode(tmp_path):
    other_model = retune("model", model="lenient")
    async with open_shop(tmp_path, checks=JUDGED) as shop:
        files = await exported(shop) | {"checks.py": b""}
        deploys, enforced = shop.colony.runtime.deploys, evolve(AGENT, workshop="autonomous")
        assert "answers a judge" in (await propose(shop, other_model))["details"]
        assert codes(await propose(shop, other_model, enforced)) == {"judge"}
        refused = await deploys.deploy(Bundle(files), AGENT)
        assert refused.document["mutation"]["error_code"] == "operator_only"
        assert (tmp_path / "checks.py").read_text() == JUDGED
        assert (await propose(shop, retune("support", instructions=HASTY)))[
            "outcome"
        ] == "committed"
