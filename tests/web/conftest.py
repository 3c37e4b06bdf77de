import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import find_program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that fails its test on a console error, or on a request to another host."""
    faults = []

    def note_error(message):
        if message.type == "error":
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            faults.append(request.url)

    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", note_error)
        page.on("pageerror", faults.append)
        page.on("request", note_request)
        yield page
    assert faults == []
