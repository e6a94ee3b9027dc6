import structlog
import trio

from colony.toolkit.backoff import Backoff, Outage


class Context:
    log = structlog.get_logger()
    trouble = None

    def healthy(self):
        self.trouble = None

    def unhealthy(self, reason):
        self.trouble = reason


async def pause(backoff, outage):
    began = trio.current_time()
    await backoff.failed(outage)
    return trio.current_time() - began


async def test_pauses_double_to_a_minute_and_the_outage_is_logged_once(autojump_clock):
    backoff = Backoff(context := Context())
    with structlog.testing.capture_logs() as logs:
        for due in (1, 2, 4, 8, 16, 32, 60, 60):
            assert due <= await pause(backoff, Outage("down")) <= due * 1.11
    assert [entry["reason"] for entry in logs] == [context.trouble] == ["down"]
    backoff.succeeded()
    assert context.trouble is None
    assert await pause(backoff, Outage("down")) < 2
    assert await pause(backoff, Outage("revoked", permanent=True)) >= 300
    assert round(await pause(backoff, Outage("throttled", retry_after=1e9))) == 3600


async def test_hurrying_shortens_a_pause_but_not_one_that_was_asked_for(autojump_clock):
    for outage, due in [(Outage("x", permanent=True), 1), (Outage("x", retry_after=40), 40)]:
        backoff, began = Backoff(Context()), trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(backoff.failed, outage)
            await trio.testing.wait_all_tasks_blocked()
            assert backoff.hurry() == due
        assert trio.current_time() - began == due
