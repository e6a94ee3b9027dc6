"""A real model behind `llama-server` on loopback. Runs only with COLONY_TEST_MODEL=1.

COLONY_TEST_LLAMA_SERVER names the program; else it is the one on PATH, or conda-forge's, installed
with micromamba. COLONY_TEST_GGUF names the model; else SmolLM2-135M-Instruct is downloaded and
converted. Both are kept in `.bench/`.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path

import httpx2
import pytest

from tests.support.loopback import closed_port

CACHE = Path(__file__).parents[2] / ".bench"
KEY = "key-of-the-local-model"
PATIENCE = 300


def _program():
    if named := os.environ.get("COLONY_TEST_LLAMA_SERVER"):
        return shutil.which(named) or pytest.fail(f"COLONY_TEST_LLAMA_SERVER: no program {named}")
    prefix = CACHE / "llama"
    if found := shutil.which("llama-server") or shutil.which(prefix / "bin" / "llama-server"):
        return found
    if not shutil.which("micromamba"):
        pytest.fail("Install llama.cpp or micromamba, or set COLONY_TEST_LLAMA_SERVER.")
    create = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*create, "llama.cpp"], check=True, env=os.environ | {"CONDA_OVERRIDE_CUDA": ""})
    return prefix / "bin" / "llama-server"


def _weights():
    if named := os.environ.get("COLONY_TEST_GGUF"):
        return named if Path(named).is_file() else pytest.fail(f"COLONY_TEST_GGUF: no file {named}")
    path = CACHE / "smollm2-135m-instruct.gguf"
    if not path.exists():
        from tests.model_live.smollm import convert

        CACHE.mkdir(exist_ok=True)
        convert(path)
    return path


def _is_ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The params of an `llm` cell that talks to it."""
    if os.environ.get("COLONY_TEST_MODEL") != "1":
        pytest.skip("needs a real model: make test-model")
    command = [_program(), "--offline", "--model", _weights(), "--ctx-size", "4096", "--jinja"]
    if not os.environ.get("COLONY_TEST_GGUF"):
        command += ["--chat-template-file", Path(__file__).with_name("chatml_tools.jinja")]
    port, log = closed_port(), tmp_path_factory.mktemp("llama") / "log"
    # Its threads spin while they wait for each other, which stalls it on a busy machine.
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", KEY, "--threads", "1"]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + PATIENCE
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            while not _is_ready(url):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield {"provider": "openai", "model": "local", "base_url": f"{url}/v1", "api_key": KEY}
        finally:
            server.kill()
