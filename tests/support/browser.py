"""A real Chromium, which records every request, console message and error of a page."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (
        executable := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    ):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file, and fails the test if the page logs anything or requests another resource."""
    unexpected_events = []
    context = browser.new_context()

    def open_file(path):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.on("request", lambda request: request.url == address or unexpected_events.append(request.url))
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.on("pageerror", unexpected_events.append)
        page.goto(address)
        return page

    yield open_file
    context.close()
    assert unexpected_events == []
