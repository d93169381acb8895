"""A real browser, and a reader's way through a report in it."""

import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

CUT_OFF = (
    "return [...document.querySelectorAll('table')].filter(t => t.getBoundingClientRect().right > innerWidth).length"
)
FETCHED = "return performance.getEntriesByType('resource').map(e => e.name).filter(n => !n.startsWith('file:'))"


def programs():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None), shutil.which("chromedriver")


def chromium():
    """The machine's Chromium, on a laptop's screen, with no network but this machine's own address."""
    if not all(programs()):
        pytest.skip("no browser: install Chromium and its chromedriver, such as Debian's chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location, driver = programs()
    flags = ["headless", "window-size=1366,768", "disable-gpu", "disable-dev-shm-usage", "disable-component-update"]
    flags += ["disable-background-networking", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in [*flags, "no-proxy-server", *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def choose(browser, menu, option):
    Select(browser.find_element("name", menu)).select_by_visible_text(option)


def open_report(browser, folder, system, posts):
    """Find a result of RAUCG's `system`, its replies to so many `posts`, an equation, and the way back."""
    browser.get(home := (folder / "report.html").as_uri())
    assert texts(browser, "dt")[0] == "Profile"
    summary = pd.read_csv(folder / "results" / "summary.csv").set_index(["study", "system", "metric"])
    row = browser.find_element("xpath", f"//h2[@id='results']/following::tr[th/b='{system}']")
    assert f"{summary.at[('raucg', system, 'relevance'), 'mean']:.3f}" in row.text
    assert all(image.get_property("naturalWidth") for image in browser.find_elements("tag name", "img"))

    assert len({text.split()[0] for text in texts(browser, "article tbody th")}) > 1
    choose(browser, "system", system)
    assert [text.split()[0] for text in texts(browser, "article tbody th")] == [system] * posts
    assert all("relevance 0." in text for text in texts(browser, "article td:last-child"))
    browser.find_element("name", "words").send_keys("no reply says this")
    assert texts(browser, "#count")[0].startswith("0 of ")
    assert not texts(browser, "article")

    for number in ("05", "07"):
        assert (browser.execute_script(CUT_OFF), browser.execute_script(FETCHED)) == (0, [])
        browser.find_element("css selector", f"a[href^='notebooks/{number}_']").click()
        above, below = browser.find_elements("css selector", "math[display='block'] mfrac > *")[:2]
        assert above.rect["y"] + above.rect["height"] <= below.rect["y"]  # the browser has stacked the fraction
        assert not [text for text in texts(browser, "main > p, math") if "\\" in text or "$" in text]
        assert (browser.execute_script(CUT_OFF), browser.execute_script(FETCHED)) == (0, [])
        browser.find_element("partial link text", "Back to the report").click()
        assert browser.current_url == home
