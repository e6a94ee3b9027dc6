"""Real Chromium for a test, through Playwright's synchronous API.

    @pytest.fixture(scope="module")
    def browser():
        with chromium() as browser:
            yield browser

    def test_page(browser, tmp_path):
        with Daemon(tmp_path) as daemon, visit(browser, daemon.url + "/ui/") as page:
            expect(page.get_by_role("heading")).to_have_text("Overview")

Playwright keeps an asyncio loop in its thread for as long as `chromium` is open. So hold it no
longer than a module, and write such tests with plain `def`. An `async def` test puts the whole
`with chromium()` block in a function for `trio.to_thread.run_sync`.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

__all__ = ["chromium", "expect", "visit"]

PATIENCE_MS = 60_000
VARIABLE = "COLONY_TEST_CHROMIUM"

_FEATURES_OFF = (
    # Each context would render the popups of its address bar, at more cost than most tests have.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI",
    "SpareRendererForSitePerProcess",
    # Only the last such flag counts, so these are repeated from Playwright's own.
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay",
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch",
    "SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning",
)
_FLAGS = (
    f"--disable-features={','.join(_FEATURES_OFF)}",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium(*flags):
    """Yield a Playwright `Browser` that resolves no name but localhost, or skip the test."""
    named = os.environ.get(VARIABLE)
    executable = shutil.which(named or "chromium")
    if executable is None:
        assert not named, f"{VARIABLE} names {named}, which is not an executable"
        pytest.skip(f"no browser: put chromium on PATH, or name one in {VARIABLE}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=[*_FLAGS, *flags])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, **options):
    """Yield a page at `url` with storage of its own. An uncaught error in it fails the test.

    `options` go to `Browser.new_context`, such as `color_scheme` and `permissions`.
    """
    errors = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        page = context.new_page()
        page.goto(url)
        yield page
    assert not errors, errors
