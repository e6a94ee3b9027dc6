"""PEP 723 dependencies, from an index on loopback."""

import hashlib
import io
import json
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from colony.cell import Invalid
from tests.cells.python_support import IMPORTS, boot_module, call, prepared, write_files

GREET = "import greeting\n@tool\ndef greet():\n    return greeting.VERSION\n"


def module(*lines, body=GREET):
    block = "".join(f"# {line}\n" for line in lines or ['dependencies = ["greeting"]'])
    return f"# /// script\n{block}# ///\n{IMPORTS}{body}"


def wheel(version, code=""):
    info, archive = f"greeting-{version}.dist-info", io.BytesIO()
    files = {
        "greeting.py": f"VERSION = '{version}'\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(archive, "w") as file:
        for name, text in files.items():
            file.writestr(zipfile.ZipInfo(name), text)
    return {f"greeting-{version}-py3-none-any.whl": archive.getvalue()}


def source_distribution(backend):
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as file:
        for name, text in {"pyproject.toml": project, "backend.py": backend}.items():
            entry = tarfile.TarInfo(f"greeting-1.0/{name}")
            entry.size = len(text)
            file.addfile(entry, io.BytesIO(text.encode()))
    return {"greeting-1.0.tar.gz": archive.getvalue()}


class Index(BaseHTTPRequestHandler):
    """The simple repository API, in HTML, for the one project `greeting`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        files = self.server.files
        content = files.get(self.path.removeprefix("/files/"))
        if self.path == "/simple/greeting/":
            hashes = {name: hashlib.sha256(file).hexdigest() for name, file in files.items()}
            links = (f'<a href="/files/{n}#sha256={h}">{n}</a>' for n, h in hashes.items())
            content = "".join(links).encode()
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def index(monkeypatch):
    for name in list(os.environ):
        if name.startswith("UV_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.files, server.requests = wheel("1.0"), []
        server.url = f"http://127.0.0.1:{server.server_port}/simple"
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def greeted(root, source, **files):
    async with boot_module(root, "", files={"tools.py": source, **files}) as colony:
        return (await call(colony, "greet")).text


async def test_environment_is_installed_once_and_stays_locked(tmp_path, index):
    assert await greeted(tmp_path, module()) == "1.0"
    index.files |= wheel("2.0")
    index.requests.clear()
    saved_on_windows = "\ufeff" + module(body=f"{GREET}# edited\n").replace("\n", "\r\n")
    assert await greeted(tmp_path, saved_on_windows.encode()) == "1.0"
    assert not index.requests
    assert await greeted(tmp_path, module('dependencies = ["greeting>1"]')) == "2.0"


async def test_lock_file_beside_the_module_decides(tmp_path, index):
    await prepared(tmp_path / "first", {"tools.py": module()})
    (lock,) = tmp_path.glob("first/.cache/environments/*/script.lock")
    locked = {"tools.py.lock": lock.read_bytes()}
    index.files |= wheel("2.0")
    assert await greeted(tmp_path / "second", module(), **locked) == "1.0"
    with pytest.raises(Invalid, match="needs to be updated"):
        changed = module('dependencies = ["greeting>1"]')
        await prepared(tmp_path / "stale", {"tools.py": changed, **locked})
    index.files |= wheel("1.0", "# another file under the same name")
    with pytest.raises(Invalid, match="Hash mismatch"):
        await prepared(tmp_path / "swapped", {"tools.py": module(), **locked})


async def test_wheel_in_the_folder_or_at_a_file_url_needs_no_index(tmp_path, index):
    (name,) = file = wheel("3.0")
    in_folder = module(
        'dependencies = ["greeting"]', "[tool.uv.sources]", f'greeting = {{path = "{name}"}}'
    )
    assert await greeted(tmp_path / "a", in_folder, **file) == "3.0"
    url = (write_files(tmp_path / "wheels", file) / name).as_uri()
    assert await greeted(tmp_path / "b", module(f'dependencies = ["greeting @ {url}"]')) == "3.0"
    assert not index.requests


async def test_module_without_dependencies_installs_nothing(tmp_path, index):
    source = module("dependencies = []", body="@tool\ndef one(): ...")
    assert (await prepared(tmp_path, {"tools.py": source})).tools
    assert not index.requests
    assert not list(tmp_path.glob(".cache/environments/*"))


async def test_failed_install_is_refused_and_not_cached(tmp_path, index):
    files = {"tools.py": "\n" + module('dependencies = ["greeting==2.0"]')}
    env = {"UV_DEFAULT_INDEX": index.url.replace("//", "//me:pass-word@")}
    with pytest.raises(Invalid, match=r"(?s)tools\.py:2: cannot install.*greeting==2\.0") as caught:
        await prepared(tmp_path, files, env=env)
    assert "pass-word" not in str(caught.value)
    index.files |= wheel("2.0")
    assert (await prepared(tmp_path, files, env=env)).tools


async def test_build_script_is_sandboxed_and_has_no_secrets(tmp_path, index, monkeypatch):
    monkeypatch.setenv("OF_THE_DAEMON", "1")
    write_files(tmp_path, {".env": "KEY=secret"})
    backend = f"""
import os
seen = [name for name in ("SHOP_TOKEN", "OF_THE_DAEMON") if name in os.environ]
for path, mode in (({json.dumps(str(tmp_path / ".env"))}, "r"), ("{tmp_path}/new", "w")):
    try:
        seen.append(open(path, mode).name)
    except PermissionError:
        pass
raise SystemExit(f"the build saw {{seen}}")
"""
    index.files = source_distribution(backend)
    with pytest.raises(Invalid, match=r"the build saw \[\]"):
        await prepared(tmp_path, {"tools.py": module()}, env={"SHOP_TOKEN": "tok-12345"})
