import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tilewright.report import render_report


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no `chromium` on PATH; Debian's package of that name provides it")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def open_report(browser, tmp_path):
    """Of some profiles, or with none the `report.html` that a command wrote.

    It fails the test if the page logs anything, throws, opens a dialog or asks for anything but itself.
    """
    path, pages, faults = tmp_path / "report.html", [], []

    def opened(*profiles, **device):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | device)
        pages.append(page)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        if profiles:
            path.write_bytes(render_report(profiles))
        page.goto(path.as_uri())
        expect(page.locator("body")).to_have_attribute("data-state", "ready")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not faults
