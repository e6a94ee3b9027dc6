"""An export gives the same graph in an empty root, and changes nothing where it came from."""

import random
import re

import pytest

from colony.cli.init import STARTERS, write_starter
from colony.mutation.deploy.difference import difference
from colony.storage.project import read_project
from tests.recipes.test_random_rewiring import STORE, notes, planted, random_diff
from tests.support.colony import Running, boot
from tests.support.projects import (
    bundle,
    check_laws,
    deploy,
    deployed,
    exported,
    graph_of,
    undo,
)
from tests.support.trees import cell, edge, hive

ENV = {"WORD": "s3cret-word"}


def random_project(dice, templates):
    nodes, files, hives = {}, dict(templates), ["/"]
    for name in dice.sample("abcde", dice.randint(1, 5)):
        address = f"{dice.choice(hives).rstrip('/')}/{name}"
        label = dice.choice(["a", "b", "${WORD}", "$${literal}"])
        nodes[address] = dice.choice(
            [
                hive(),
                cell("sink", {"label": label}),
                cell("sink", {"label": label}) | {"birth": "inactive"},
                STORE,
                {"cell": {"type": "ref", "template": dice.choice(["unit@1.0.0", "unit", "leaf"])}},
            ]
        )
        hives += [address] if nodes[address]["cell"]["type"] == "hive" else []
        for file in dice.sample(["x.txt", "lib/y.txt", "lib/z/z.bin"], dice.randint(0, 2)):
            files[f"main{address}/{file}"] = dice.choice([b"one\n", b"two\n", b"\xff\x00"])
    conditions = [None, "has(hop.x)", "hop.x == '${WORD}'"]
    for top in hives:
        inside = [
            ".",
            *(f"./{a[len(top) :].lstrip('/')}" for a in nodes if a.startswith(top) and a != top),
        ]
        wiring = [
            edge(*dice.choices(inside, k=2), dice.choice(conditions))
            for _ in range(dice.randint(0, 4))
        ]
        nodes[top] = hive(*wiring)
    return bundle(nodes, files)


def library(folder):
    files = read_project(planted(folder)).files
    return {path: content for path, content in files.items() if path.startswith("templates/")}


async def rewire(colony, dice, times):
    """Returns how many of the random mutations were committed."""
    done = 0
    for _ in range(times):
        diff = random_diff(dice, colony.runtime.topology)
        for drawn in diff.get("add_edges", ()) if dice.random() < 0.3 else ():
            drawn["condition"] = f"hop.y{dice.randrange(3)} == '${{WORD}}'"
        verdict = (await colony.mutate(diff))["mutation"]
        done += verdict["outcome"] == "committed"
        if verdict["outcome"] == "committed" and dice.random() < 0.2:
            await undo(colony, verdict)
    return done


@pytest.mark.parametrize("seed", range(6))
async def test_laws_hold_for_random_projects_and_histories(tmp_path, seed):
    dice, committed = random.Random(seed), 0
    source = random_project(dice, library(tmp_path / "library"))
    async with deployed(tmp_path / "live", source, ENV) as colony:
        for turn in range(2):
            committed += await rewire(colony, dice, 12)
            source = await check_laws(colony, tmp_path / f"clone{turn}", ENV)
            assert not any(ENV["WORD"].encode() in content for content in source.files.values())
    assert committed


@pytest.mark.parametrize("seed", range(3))
async def test_laws_hold_for_a_root_that_was_never_deployed_to(tmp_path, seed):
    root, dice = planted(tmp_path / "live"), random.Random(seed)
    (root / ".env").write_text("WORD=s3cret-word\n")
    async with boot(root) as colony:
        assert await rewire(colony, dice, 30)
        await check_laws(colony, tmp_path / "clone", ENV)
    for parked in list(root.rglob("*~*")):
        for store in parked.rglob("cell.db"):
            store.unlink()
    assert notes(tmp_path / "clone") == notes(root)


@pytest.mark.parametrize("seed", range(6))
async def test_any_deploy_gives_what_a_first_one_would_and_undo_takes_it_back(tmp_path, seed):
    dice, templates = random.Random(seed), library(tmp_path / "library")
    async with deployed(tmp_path / "live", random_project(dice, templates), ENV) as colony:
        for turn in range(4):
            before, source = graph_of(colony), random_project(dice, templates)
            written = await exported(colony)
            verdict = await deploy(colony, source)
            async with deployed(tmp_path / f"fresh{turn}", source, ENV) as fresh:
                assert graph_of(colony) == graph_of(fresh)
            assert (await deploy(colony, source, "unchanged"))["deploy"]["drift"] == []
            if dice.random() < 0.5:
                await undo(colony, verdict)
                assert graph_of(colony) == before
                assert (await exported(colony)).files == written.files
        last = graph_of(colony)
    async with boot(tmp_path / "live") as colony:
        assert graph_of(colony) == last


@pytest.mark.parametrize("starter", sorted(p.parent.name for p in STARTERS.glob("*/README.md")))
async def test_starter_deploys_as_it_boots_and_exports_as_it_was_written(tmp_path, starter):
    write_starter(starter, project := tmp_path / "project")
    source = read_project(project)
    example = (project / ".env").read_text() if (project / ".env").exists() else ""
    env = dict.fromkeys(re.findall(r"(\w*(?:KEY|TOKEN|USERS?)\w*)=", example), "123456")
    env = dict(re.findall(r"(?m)^(\w+)=(.*)", example)) | env
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
    # These two act unasked, and would call a platform or a model.
    types = {"cell_types": dict.fromkeys(("proxy", "timer"), Running().sink_type())}
    async with deployed(tmp_path / "live", source, env, **types) as colony:
        assert (await check_laws(colony, tmp_path / "clone", env, **types)).files == source.files
        async with boot(project, **types) as plain:
            assert graph_of(plain) == graph_of(colony)


def test_each_key_is_changed_kept_or_refused_by_who_touched_it():
    dice = random.Random(7)
    keys = [("/a", "params", name) for name in "pqrs"]
    for _ in range(500):
        base, new, live = (
            {key: dice.choice("xy") for key in keys if dice.random() < 0.7} for _ in range(3)
        )
        found = difference(base, new, live)
        for key in keys:
            ours, theirs = new.get(key) != base.get(key), live.get(key) != base.get(key)
            differs = new.get(key) != live.get(key)
            assert (key in found.changes) == (ours and not theirs)
            assert (key in found.drift) == (theirs and not ours)
            assert (key in found.conflicts) == (ours and theirs and differs)
            assert (key in difference(base, new, live, prune=True).changes) == differs
