"""A real `llm` under `colony.testing`, against a loopback provider."""

import pytest

from colony.testing import boot
from tests.support.openai_server import error, openai_server_thread
from tests.support.trees import cell, edge, hive, write_tree


@pytest.mark.parametrize(
    ("first", "params"),
    [(error(429, headers={"retry-after-ms": 50}), {}), ("One.", {"requests_per_minute": 1200})],
    ids=["after a 429", "at a set pace"],
)
def test_a_model_that_holds_back_goes_on_while_the_clock_stands_still(tmp_path, first, params):
    with openai_server_thread(first, "Two.", "Three.") as model:
        nodes = {"/": hive(edge("./model", ".")), "/model": cell("llm", model.params() | params)}
        with boot(write_tree(tmp_path, nodes), live=["/model"], timeout=30) as colony:
            began = colony.now
            colony.send("/model", "a")
            colony.send("/model", "b").one(to="/", text="Two.")
            colony.send("/model", "c").one(to="/", text="Three.")
            assert colony.now == began
