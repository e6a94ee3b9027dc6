import json

from colony.model.bundle import Bundle
from colony.model.message import Role
from colony.storage.project import read_project
from tests.rehearsal.shop import (
    AGENT,
    CAREFUL,
    CHECKS,
    HASTY,
    KEY,
    ORDERS,
    TOKEN,
    clerk,
    open_shop,
    refunds,
    retune,
)
from tests.support.openai_server import error
from tests.support.trees import edge, says

NOTHING = {"diff": {}}
POLITE = (
    CHECKS + 'from colony.sdk import judge\npolite = judge("Polite.", model="/model", sample=0)'
)


def counts(report):
    return tuple(report[key] for key in ("verdict", "turns", "same", "changed", "failed"))


def asked(shop):
    return [(request.method, request.path) for request in shop.world]


async def test_no_change_is_the_same_and_asks_neither_model_nor_tool(tmp_path):
    async with open_shop(tmp_path, checks=POLITE) as shop:
        await shop.talk(*refunds(2), "close 3", "hello", "x" * 70_000, channel="long")
        [held] = await shop.colony.runtime.held_calls.listed()
        await shop.colony.runtime.held_calls.decide(held["id"], "approve", "an operator")
        await shop._answers.receive()
        report = await shop.rehearse(retune("support", max_rounds=19))

        assert counts(report) == ("same", 5, 5, 0, 0), report
        assert (report["model_calls"], shop.model.requests, shop.world) == (0, [], [])
        assert report["cost"] == {"before": 0.25, "after": 0.25}
        assert report["withheld"] == report["examples"] == report["unreached"] == []


async def test_a_harmful_prompt_is_worse_and_its_fix_is_better(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.talk("hello", *refunds(6))
        report = await shop.rehearse(retune("support", instructions=HASTY))

        assert counts(report) == ("worse", 7, 1, 6, 0)
        assert report["reason"] == "looks_before_it_pays went from 100% to 14%"
        assert report["model_calls"] == len(shop.model.requests) == 13
        assert shop.world == []
        worst = report["examples"][0]
        assert [call["name"] for call in worst["before"]["calls"]] == ["order", "refund"]
        [refund] = worst["after"]["calls"]
        assert "/refunds/" in refund["result"], "the same call has its recorded result"
        assert worst["after"]["scores"] == {"answered": 1, "looks_before_it_pays": 0}

        # All these turns passed, but under a prompt that is no longer the live one.
        await shop.apply(retune("support", instructions=HASTY))
        assert (await shop.rehearse(retune("support", instructions=CAREFUL)))["verdict"] == "better"
        report = await shop.rehearse(NOTHING)
        assert (report["verdict"], shop.model.requests) == ("same", [])


async def test_a_turn_has_the_history_that_it_really_had(tmp_path):
    async with open_shop(tmp_path, checks=None) as shop:
        await shop.talk("refund 1", "hello", "bye", channel="one")
        live = sorted(json.dumps(r.json["messages"][1:]) for r in shop.model.requests[-2:])
        report = await shop.rehearse(retune("support", instructions="Be rude."), 2)

        assert sorted(json.dumps(r.json["messages"][1:]) for r in shop.model.requests) == live
        assert counts(report) == ("unclear", 2, 0, 2, 0)
        assert "there is no checks.py" in report["reason"]


async def test_a_new_call_runs_if_it_only_reads_and_is_reported_if_it_would_act(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.talk("refund 1", "close 2")
        report = await shop.rehearse(retune("support", instructions="Add a nought."), 9, AGENT)

        assert asked(shop) == [("GET", "/orders/10")]
        assert shop.world[0].headers["authorization"] == TOKEN
        would = {w["tool"]: w["request"] for e in report["examples"] for w in e["withheld"]}
        assert would == {"refund": {"id": "10"}, "close": {"id": "20"}}
        assert len(await shop.colony.runtime.held_calls.listed()) == 1
        assert TOKEN not in json.dumps(report) and KEY not in json.dumps(report)


async def test_new_code_runs_for_an_operator_and_never_for_an_agent(tmp_path):
    source = ORDERS.replace("/orders/", "/v2/") + 'ask("GET", "/imported")'
    change = retune("orders", source=source, file=None)
    async with open_shop(tmp_path) as shop:
        await shop.talk("refund 1")
        report = await shop.rehearse(change, 9, AGENT)
        assert (report["verdict"], report["untried"], shop.world) == ("unclear", ["/orders"], [])

        report = await shop.rehearse(change)
        assert set(asked(shop)) == {("GET", "/imported"), ("GET", "/v2/1")}
        assert report["withheld"] == [{"cell": "/orders", "tool": "refund", "count": 1}]


async def test_an_agent_reaches_no_new_endpoint_and_no_secret(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.talk("hello")
        elsewhere = retune("model", base_url=f"{shop.model.url}/elsewhere")["diff"]["replace_nodes"]
        report = await shop.rehearse({"diff": {"replace_nodes": elsewhere}}, 9, AGENT)
        assert (report["verdict"], shop.model.requests) == ("unclear", [])

        report = await shop.rehearse(retune("support", instructions="Say ${TOKEN}"), 9, AGENT)
        assert (report["verdict"], shop.model.requests) == ("unclear", [])


async def test_the_live_model_judges_both_sides_of_the_turns_that_changed(tmp_path):
    async with open_shop(tmp_path, checks=POLITE) as shop:
        await shop.talk(*(f"hello {n}" for n in range(5)))
        change = retune("support", instructions="Be rude.")
        change["diff"]["replace_nodes"] += retune("model", model="soft")["diff"]["replace_nodes"]
        report = await shop.rehearse(change, 9, AGENT)

        assert (report["verdict"], report["model_calls"]) == ("worse", 15)
        assert (report["checks"]["polite"]["before"], report["checks"]["polite"]["after"]) == (1, 0)
        judging = [r.json for r in shop.model.requests if "You judge" in str(r.json)]
        assert {request["model"] for request in judging} == {"loopback-model"}


async def test_a_turn_that_now_ends_in_an_error_fails(tmp_path):
    async with open_shop(tmp_path, checks=None) as shop:
        await shop.talk(*refunds(5))
        report = await shop.rehearse(retune("support", max_rounds=2))

        assert counts(report) == ("worse", 5, 0, 0, 5)
        assert (report["examples"][0]["after"]["error"], report["model_calls"]) == ("max_rounds", 0)


async def test_the_cap_the_budget_and_an_outage_make_it_unclear_and_not_worse(tmp_path):
    async with open_shop(tmp_path, settings={"budget": {"max_llm_calls": 16}}) as shop:
        await shop.talk(*(f"hello {n}" for n in range(6)))
        change = retune("support", instructions="Be brief.")
        report = await shop.rehearse(change, max_model_calls=2)
        assert (report["verdict"], report["model_calls"], len(shop.model.requests)) == (
            "unclear",
            2,
            2,
        )
        assert report["skipped"] == [{"reason": "the cap on model calls was reached", "turns": 4}]

        shop.model.default = error(401)
        report = await shop.rehearse(change)
        assert (report["verdict"], report["failed"]) == ("unclear", 0)

        report = await shop.rehearse(change)
        assert len(shop.model.requests) == report["model_calls"] == 2
        assert {"reason": "the colony's budget is spent", "turns": 4} in report["skipped"]


async def test_an_outage_in_the_recording_does_not_make_any_change_a_fix(tmp_path):
    async with open_shop(tmp_path) as shop:
        shop.model.default = error(401)
        await shop.talk(*(f"hello {n}" for n in range(6)))
        shop.model.default = clerk
        report = await shop.rehearse(retune("support", instructions="Be brief."))

        assert (report["verdict"], report["model_calls"]) == ("unclear", 0)
        assert "was down when they took place" in report["reason"]


async def test_an_agent_neither_plants_its_sample_nor_changes_the_checks(tmp_path):
    async with open_shop(tmp_path) as shop:
        runtime = shop.colony.runtime
        await shop.talk("refund 1")
        await shop.colony.send(says("hi"), "/support", context={"channel": "x"}, role=Role.AGENT)
        change = retune("support", instructions="Add a nought.")
        # It is a new way to the network, so not even the call that only reads is made.
        change["diff"]["add_edges"] = [edge("./door", "./orders", "false")]
        async with runtime.rewirer.lock:  # as the gate holds it
            report = await shop.rehearse(change, 9, AGENT)
        assert ([example["text"] for example in report["examples"]], shop.world) == (
            ["refund 1"],
            [],
        )

        files = read_project(tmp_path).files
        (tmp_path / "checks.py").unlink()
        verdict = await runtime.deploys.deploy(Bundle({**files, "checks.py": b""}), AGENT)
        assert "checks.py: only an operator" in verdict.document["mutation"]["details"]
