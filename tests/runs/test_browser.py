"""A report, as a real browser shows it."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import valuefn as vf

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<img src=x onerror=document.title='ran'><b>bold</b>"


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_a_report_shows_its_pictures_and_users_text_and_loads_nothing():
    log = vf.example_log(100).to_pandas().replace({"waiting": MARKUP})
    columns = {"episode": "ticket", "time": "at", "time_to_go": "days", "terminal": "stage=closed"}
    vf.fit(log, state="stage,priority", out="run", **columns)
    address, requests, complaints = vf.write_report("run").resolve().as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(address)
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 2 and min(widths) > 300
        assert MARKUP in page.inner_text("body") and page.locator("b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
