"""What the console's tests and its screenshots share."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest


def expect(subject):
    """Playwright's own, with time for a busy machine."""
    assertions = pytest.importorskip("playwright.sync_api").expect
    assertions.set_options(timeout=30_000)
    return assertions(subject)


def sign_in(page, url, key):
    page.goto(f"{url}/console")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("navigation", name="Pages").wait_for()


def visit(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    page.get_by_role("heading", name=name, exact=True).wait_for()


def send(page, model, prompt="Hello"):
    page.get_by_label("Model", exact=True).fill(model)
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_role("button", name="Send").click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def fact(within, name):
    """The value that stands under a name."""
    return within.locator(f"dt:text-is('{name}') + dd")


def rows(within):
    return within.locator("tbody tr")


def excuse(complaints, failure):
    """Chromium logs every failed call. This forgets those that a test caused on purpose."""
    complaints[:] = [text for text in complaints if not (text.startswith("Failed to load") and failure in text)]


def backdate(gateway, days_ago):
    """Moves receipts, given by id, to earlier days, and has the ledger add up its totals again."""
    today = datetime.now(UTC).date()
    moves = [(str(today - timedelta(days=days)), request_id) for request_id, days in days_ago.items()]
    with closing(sqlite3.connect(gateway.folder / "roadie.db", timeout=30)) as database, database:
        database.executemany("UPDATE receipts SET day = ? WHERE id = ?", moves)
        database.execute("DELETE FROM totals")
        database.execute("UPDATE ledger_state SET folded_seq = 0")
