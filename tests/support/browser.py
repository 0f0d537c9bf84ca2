"""Chromium from PATH, driven by Playwright. Import both fixtures into a test module, or list this one as a plugin."""

import pytest

from tests.support.node import program

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """One per module: while Playwright is up, its event loop keeps other tests from starting asyncio."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = program("chromium")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=executable, args=_OFFLINE, timeout=120_000)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A page in a fresh profile. An uncaught error in its scripts fails the test."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    context.close()
    assert errors == []
