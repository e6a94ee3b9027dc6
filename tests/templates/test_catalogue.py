"""What holds for every shipped template."""

import json
import re
from pathlib import Path

import pytest

from colony.testing import boot

ROOT = Path(__file__).parents[2]
FOLDERS = sorted(path.parent for path in ROOT.glob("templates/*/template.json"))
HIVES = [
    f for f in FOLDERS if json.loads((f / "config.json").read_text())["cell"]["type"] == "hive"
]
PAGES = sorted({folder.name.partition("@")[0] for folder in FOLDERS})


def page(name):
    return (ROOT / f"docs/templates/{name.partition('@')[0]}.md").read_text()


def wiring(name):
    return json.loads(re.findall(r"```json\n(.*?)```", page(name).split("## Wiring")[1], re.S)[0])


def required_env():
    manifests = (json.loads((folder / "template.json").read_text()) for folder in FOLDERS)
    names = {name for m in manifests for name in m.get("requires", {}).get("env", {})}
    return {name: "http://127.0.0.1:9" if name.endswith("_URL") else "1:unused" for name in names}


@pytest.mark.parametrize("name", PAGES)
def test_the_mutation_on_each_page_commits(name):
    mutation = wiring(name)
    assert name in {node["template"].partition("@")[0] for node in mutation["diff"]["add_nodes"]}
    with boot(env=required_env()) as colony:
        colony.apply(mutation)


@pytest.mark.parametrize("folder", HIVES, ids=lambda folder: folder.name)
def test_each_hive_is_sealed_and_its_page_names_every_lane(folder):
    params = json.loads((folder / "config.json").read_text())["params"]
    only_calls = all(edge.get("call") for edge in params["graph"]["edges"])
    ways = () if only_calls else ("accepts", "emits")
    lanes = [lane["route"] for way in ways for lane in params["contract"][way]]
    assert params["ports"] == []
    assert [lane for lane in lanes if f"`{lane}" not in page(folder.name)] == []


def test_the_index_links_every_page():
    index = (ROOT / "docs/templates.md").read_text()
    assert [name for name in PAGES if f"](templates/{name}.md)" not in index] == []


def test_the_migration_page_is_right_about_which_of_meclaws_templates_resolve():
    text = (ROOT / "docs/moving-from-meclaw.md").read_text()
    present = re.findall(r"^\| \[`([\w-]+)`\]\(templates/\S+ \| ([\d.]+) \|", text, re.M)
    absent = dict(re.findall(r"`([\w-]+)` (\d+\.\d+\.\d+)", text.partition("### Absent")[2]))
    manifests = [json.loads((folder / "template.json").read_text()) for folder in FOLDERS]
    assert len({name for name, _ in present} | set(absent)) == 41
    shipped = {(manifest["name"], manifest["version"]) for manifest in manifests}
    assert set(present) <= shipped and not absent.items() & shipped
    assert set(absent) & set(PAGES) == {"builder"}  # which the page explains
