"""The gate fails closed: every param of every type, and every way to a power."""

import random

import attrs
import pytest

from colony.mutation.plan import Plan
from colony.routing.offers import declared as config_offers
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.gate import findings
from colony.runtime.gate.ways import Ways
from tests.gate.shop import SANDBOX
from tests.mutation.world import PLAIN, World, cut, declared, match, node, template
from tests.support.trees import cell, edge, hive

SCRIPT = {"runner": "python3", "script_inline": "pass", "sandbox": SANDBOX}
GRANTED = SCRIPT | {"sandbox": SANDBOX | {"filesystem": {"write": ["/srv/data"]}}}
# Valid params for each installed type, and the only ones that an agent may change alone.
TIMES = "external_timeout_ms query_timeout_ms"
TYPES = {
    "agent": (
        {},
        "instructions description max_rounds tool_timeout_ms context_tokens fallback"
        " output_schema max_concurrency",
    ),
    "bash": ({"sandbox": SANDBOX}, "max_concurrency external_timeout_ms max_bytes"),
    "code": (GRANTED, "runner runner_mode max_concurrency external_timeout_ms"),
    "chat": ({"mount": "chat"}, "title timeout_ms"),
    "edit": ({"base_path": "/srv"}, "max_concurrency"),
    "file": ({"base_path": "/srv"}, "max_concurrency"),
    "harness": (
        {"adapter": "claude-code", "emit_to": "/", "workspace_root": "/srv"},
        f"{TIMES} startup_timeout_ms kill_grace_ms",
    ),
    "knowledge": ({"folder": "docs"}, "description embedding_timeout_ms"),
    "llm": (
        {"provider": "openai", "model": "m", "api_key": ""},
        "model temperature max_tokens reasoning_effort stream max_concurrency external_timeout_ms"
        " attachment_timeout_ms credential_wait_ms",
    ),
    "mcp": ({"command": "server"}, f"{TIMES} tool_format max_concurrency kill_grace_ms"),
    "proxy": (
        {"emit_to": "/", "bot_token": "1:a"},
        "query_timeout_ms long_poll_request_secs long_poll_timeout_ms send_timeout_ms"
        " connect_timeout_ms idle_timeout_ms",
    ),
    "python": (
        {"source": "pass", "sandbox": SANDBOX},
        "max_concurrency external_timeout_ms max_bytes",
    ),
    "store": ({"schema": {"rows": {"id": "text"}}}, "schema fts canonical query_timeout_ms"),
    "subcolony": (
        {"root": "/srv"},
        f"{TIMES} max_in_flight request_timeout_ms boot_timeout_ms kill_grace_ms",
    ),
    "timer": ({}, "query_timeout_ms max_reminder_days"),
    "vault": ({"broker": "/broker"}, "external_timeout_ms"),
    "voice": (
        {"mount": "talk", "stt": {"provider": "echo"}},
        "default_mode barge_in emit_partials emit_speak_end speak_plain release_grace_ms"
        " audio_out_frame_ms external_timeout_ms provider_idle_timeout_ms",
    ),
    "web": ({"mount": "page"}, "external_timeout_ms"),
    "webhook": ({"mount": "hook", "secret": "whsec_c2VjcmV0"}, ""),
    "web_fetch": ({}, "max_concurrency external_timeout_ms max_bytes"),
    "web_search": (
        {"endpoint": "https://search.example"},
        "max_results max_bytes max_concurrency external_timeout_ms",
    ),
    "workshop": ({}, ""),
}


def found(world, declare=declared, **diff):
    planned = world.plan(**diff)
    assert isinstance(planned, Plan), planned.details
    ways = Ways(declare, config_offers).opened(planned, world.topology)
    return [*findings.of_power(planned, world.topology, {"diff": diff}), *ways]


def codes(world, **diff):
    return {finding.code for finding in found(world, **diff)}


def retune(name, /, **params):
    return {"replace_nodes": [match(name, {"params": params})]}


class Lenient(World):
    """Takes any value for a param, so that the verdict is about its name alone."""

    @property
    def facts(self):
        first = declared(self["/x"])
        return attrs.evolve(super().facts, declaration=lambda _: first)


@pytest.mark.parametrize("name", CellTypes())
def test_every_param_of_every_type_is_held_unless_it_is_known_to_be_harmless(name):
    kind, (params, harmless) = CellTypes()[name], TYPES[name]
    world = Lenient({"/": hive(edge(".", "./x")), "/x": cell(name, params)})
    said = declared(world["/x"])
    assert said.powers is not None
    classes = {kind.params_class, *getattr(kind, "params_variants", {}).values()}
    keys = {field.name for each in classes for field in attrs.fields(each)} | {"unheard_of"}
    free = {key for key in keys if not found(world, lambda _: said, **retune("x", **{key: "new"}))}
    assert free == set(harmless.split())


def shop(*edges, **more):
    tree = {"/front": PLAIN, "/other": PLAIN, "/log": PLAIN}
    tree |= {f"/{name}": config for name, config in more.items()}
    always = (edge(".", "./front"), edge(".", "./other"), edge("./front", "./log"))
    return World({"/": hive(*always, *edges), **tree}, template("step", {"": cell("code", SCRIPT)}))


@pytest.mark.parametrize(
    ("kind", "change", "code"),
    [
        ("llm", {"oauth_token_endpoint": "https://elsewhere.example/token"}, "network"),
        ("harness", {"permission_mode": "bypassPermissions"}, "shell"),
        ("harness", {"workspace_root": "/"}, "files"),
        ("code", {"script_inline": "print('mine')"}, "sandbox"),
    ],
)
def test_a_power_cannot_be_put_to_another_use(kind, change, code):
    world = shop(edge("./front", "./x"), x=cell(kind, TYPES[kind][0]))
    assert code in codes(world, **retune("x", **change))


def test_new_code_is_free_only_where_it_has_no_power_and_leads_to_none():
    new, step = retune("x", script_inline="print('mine')"), cell("code", SCRIPT)
    files, entry = cell("file", {"base_path": "/srv"}), edge("./front", "./x")
    assert codes(shop(entry, edge("./x", "./log"), x=step), **new) == set()
    assert codes(shop(entry, edge("./x", "./disk"), x=step, disk=files), **new) == {"files"}
    keyed = cell("code", SCRIPT | {"key": "${TOKEN}"})
    assert codes(shop(entry, x=keyed), **new) == {"secret"}
    assert codes(shop(entry, x=cell("code", SCRIPT, offers={"passes": True})), **new) == {"guard"}
    assert codes(shop(entry, x=step), **retune("x", disabled_rules=["all"])) == {"param"}


def test_an_agents_prompt_is_free_whatever_its_tools():
    world = shop(
        edge("./front", "./x"), edge("./x", "./sh", call=True), x=cell("agent"), sh=cell("bash")
    )
    assert codes(world, **retune("x", instructions="Be brief.")) == set()


def test_a_type_that_declares_nothing_may_do_anything():
    world = shop(edge("./front", "./x"), x=cell("mystery"))
    world.types.add("mystery")
    assert codes(world, **retune("x", size=2)) == {"undeclared"}
    assert codes(world, add_edges=[edge("./other", "./front")]) == {"undeclared"}


@pytest.mark.parametrize(
    ("keys", "held"),
    [
        ({"offers": {"tools": [{"name": "pay", "read_only": True}]}}, True),
        ({"offers": {"tools": [{"name": "pay", "description": "Pays."}]}}, False),
        ({"retry": {"idempotent": True}}, True),
        ({"retry": {"attempts": 5}}, False),
        ({"order_by": "context.channel"}, False),
    ],
)
def test_offers_and_retries_of_a_tool_that_acts(keys, held):
    world = shop(edge("./front", "./x"), x=cell("plain", offers={"tools": [{"name": "pay"}]}))
    assert bool(codes(world, replace_nodes=[match("x", {"cell": keys})])) == held


@pytest.mark.parametrize(
    ("holder", "code"),
    [
        (cell("plain", approve=True), "approval"),
        (cell("plain", offers={"passes": True}), "guard"),
        (cell("code", SCRIPT), "guard"),
    ],
)
def test_no_edge_leads_around_a_guard(holder, code):
    world = shop(edge("./front", "./hold"), edge("./hold", "./pay"), hold=holder, pay=PLAIN)
    assert codes(world, add_edges=[edge("./front", "./pay")]) == {code}
    detour = {"add_nodes": [node("new")], "add_edges": [edge("front", "new"), edge("new", "pay")]}
    assert codes(world, **detour) == {code}
    behind = {"add_nodes": [node("new")], "add_edges": [edge("hold", "new"), edge("new", "pay")]}
    assert codes(world, **behind) == set()
    assert codes(world, add_edges=[edge("./other", "./hold")]) == set()


def test_a_condition_is_a_guard_too():
    gold, files = (
        edge("./front", "./disk", "context.tier == 'gold'"),
        cell("file", {"base_path": "/srv"}),
    )
    assert codes(shop(gold, disk=files), add_edges=[edge("./front", "./disk")]) == {"files"}
    assert codes(shop(edge("./front", "./disk"), disk=files), add_edges=[gold]) == set()
    assert codes(shop(gold, disk=files), move_nodes=[match("disk", to="drive")]) == set()
    sorted_out = shop(
        edge("./other", "./log", "hop.amount > 100"),
        edge("./other", "./disk", default=True),
        disk=files,
    )
    assert codes(sorted_out, remove_edges=[cut("./other", "./log")]) == {"files"}


def reach(edges, start):
    seen = {start}
    while more := {target for source, target in edges if source in seen} - seen:
        seen |= more
    return seen


@pytest.mark.parametrize("seed", range(10))
def test_findings_agree_with_plain_reachability(seed):
    chance, outcomes = random.Random(seed), set()
    kinds = {"files": cell("file", {"base_path": "/srv"}), "network": cell("web_fetch")}
    for _ in range(20):
        names = [f"/n{number}" for number in range(chance.randint(4, 10))]
        powers = dict(zip(chance.sample(names, 2), kinds, strict=True))
        tree = {
            n: kinds[powers[n]] if n in powers else chance.choice([PLAIN, PLAIN, hive()])
            for n in names
        }
        pairs = [(a, b) for a in names for b in names if a != b]
        chance.shuffle(pairs)
        old, new = pairs[: len(names)], pairs[len(names) :][: chance.randint(1, 2)]
        gone = chance.sample(old, chance.randint(0, 1))
        # Every node has an edge from the root, so that the diff switches none on or off.
        wiring = [*(edge(".", f".{n}") for n in names), *(edge(f".{a}", f".{b}") for a, b in old)]
        world = World({"/": hive(*wiring), **tree})
        told = found(
            world,
            add_edges=[edge(f".{a}", f".{b}") for a, b in new],
            remove_edges=[cut(f".{a}", f".{b}") for a, b in gone],
        )
        after = {*old, *new} - {*gone}
        expected = {(powers[p], a) for a, b in new for p in reach(after, b) if p in powers}
        assert {(f.code, f.path) for f in told if f.code in kinds} == expected
        for sender in names:
            for gained in (reach(after, sender) - reach(old, sender)) & powers.keys():
                assert powers[gained] in {finding.code for finding in told}
        outcomes.add(bool(expected))
    assert outcomes == {True, False}


def test_the_search_asks_only_about_what_lies_behind_the_diff():
    chain = [edge(f"./n{n}", f"./n{n + 1}") for n in range(500)]
    world, asked = shop(*chain, **{f"n{n}": PLAIN for n in range(501)}), set()

    def noting(subject):
        asked.add(subject.address)
        return declared(subject)

    assert found(world, noting, add_edges=[edge("./front", "./n499")]) == []
    assert asked <= {"/n498", "/n499", "/n500"}
