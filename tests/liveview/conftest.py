import pytest

from tests.support.browser import chromium
from tests.support.daemon import Daemon
from tests.support.trees import edge, write_tree


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(write_tree(tmp_path_factory.mktemp("colony"), {})) as daemon:
        daemon.flags[-1] = daemon.api
        nodes = [{"name": name, "template": name} for name in ("web", "display", "terminal")]
        lanes = "hop.route in ['event', 'receipt']"
        edges = [edge("./web", "./terminal"), edge("./display", "./terminal", lanes)]
        verdict = daemon.mutate({"add_nodes": nodes, "add_edges": edges})
        assert verdict["mutation"]["outcome"] == "committed", verdict
        yield daemon


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
