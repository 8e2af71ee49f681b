import os
import shutil
from pathlib import Path

import pytest

from tests.inspection.models import inspected, write_graph


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the browser tests need `chromium` on the path")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-smooth-scrolling"])
        yield browser.new_page()
        browser.close()


@pytest.fixture
def open_page(tab):
    """Opens page.html. The test fails if the page logs anything, throws, or asks for anything else."""
    events, visits, address = [], [], Path("page.html").absolute().as_uri()

    def record(event):
        events.append(getattr(event, "url", event))

    def go(width=1300):
        tab.set_viewport_size({"width": width, "height": 800})
        visits.append(address)
        tab.goto(address)
        return tab

    kinds = ("console", "pageerror", "request", "dialog")
    for kind in kinds:
        tab.on(kind, record)
    yield go
    for kind in kinds:
        tab.remove_listener(kind, record)
    assert events == visits


@pytest.fixture
def page_of(open_page):
    """Opens the page of a model's file, or of the graph that a function builds."""

    def go(model, width=1300):
        inspected(write_graph(model) if callable(model) else str(model), "--html", "page.html")
        return open_page(width)

    return go
