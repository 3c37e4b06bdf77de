from contextlib import ExitStack

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import launch_chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def faults():
    """Console errors and requests to other hosts. Any that are left fail the test."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def new_page(browser, faults, own_server):
    """Opens a page in a browser profile of its own.

    It asks for `own_server` so that pages close first: one that outlives its server logs errors.
    """

    def note_error(message):
        if message.type == "error":
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(request.url)

    def open_page(**options):
        context = browser.new_context(viewport={"width": 1366, "height": 768}, **options)
        page = contexts.enter_context(context).new_page()
        page.set_default_timeout(60_000)
        page.on("console", note_error)
        page.on("pageerror", faults.append)
        page.on("request", note_request)
        return page

    with ExitStack() as contexts:
        yield open_page


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def audit():
    """Asserts that axe-core finds nothing serious, once the page has loaded all its parts."""

    def check(page):
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        violations = Axe().run(page).response["violations"]
        serious = [one for one in violations if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []

    return check
