"""What the tests of pages do again and again."""

from playwright.sync_api import expect

from tests.support.server import wait_for


def settle(page):
    """A click on something that is just being drawn again would be lost."""
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def press(page, name, **options):
    settle(page)
    page.get_by_role("button", name=name, **options).first.click()


def open_actions(page, name):
    """A run's row is drawn again until its import is done."""
    expect(page.locator(".runs .progress")).to_have_count(0)
    page.get_by_label(f"Actions for {name}").click()


def excuse(page, faults, text):
    """The browser logs a refused request as an error, in its own time."""
    wait_for(lambda: page.evaluate("true") and any(text in str(fault) for fault in faults))
    faults.remove(next(fault for fault in faults if text in str(fault)))
