"""A shipped template version never changes, and never goes.

To change a template, copy its folder to `NAME@VERSION`, raise the version in the original, and add
the line that this test asks for. Replace a line only where a wrong result has been corrected.
"""

import json
from hashlib import sha256
from pathlib import Path

from colony.storage.files import FolderFiles
from colony.storage.library import shipped_folder
from colony.testing import boot

PINNED = Path(__file__).with_name("template_versions.txt")


def shipped():
    for path in shipped_folder().glob("*/template.json"):
        manifest, digest = json.loads(path.read_text()), sha256()
        for name, content in sorted(FolderFiles(path.parent).items()):
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
        yield f"{manifest['name']}@{manifest['version']} {digest.hexdigest()[:16]}"


def test_each_version_has_the_content_that_was_pinned():
    assert sorted(shipped()) == PINNED.read_text().splitlines()


def test_the_earlier_versions_still_work():
    with boot(env={"OPENROUTER_API_KEY": "unused"}) as rig:
        for reference in ("talky@5.1.0", "cogny@5.0.1", "memory-hive@3.4.0"):
            rig.add(reference.partition("@")[0], reference, ctx={"model": "m"})
        rig.script("/talky/brain", "Hi.")
        context = {"channel": "c", "audience_set": '["a"]'}
        rig.send("/talky", "Hello", route="in_turn", context=context).one(route="answer", to="/")
