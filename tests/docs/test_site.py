"""The built manual in a browser, at the width of a laptop."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver.support.wait import WebDriverWait
from support import ROOT, run_python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run_python("-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", folder)
    return folder


@pytest.fixture(scope="module")
def visit(built, browser):
    """Search needs a server, since a page from a file may start no worker."""
    screen = {"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=built)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda page: browser.get(f"http://127.0.0.1:{server.server_port}/{page}")
        server.shutdown()


def test_no_table_or_formula_overflows(built, visit, browser):
    measure = """
        const edge = document.querySelector("article").getBoundingClientRect().right;
        return [...document.querySelectorAll("article table, article math")]
            .map(each => [each.textContent.slice(0, 60), each.getBoundingClientRect().right - edge]);"""
    found = {}
    for page in built.rglob("index.html"):
        visit(name := page.relative_to(built).as_posix())
        found |= {(name, text): excess for text, excess in browser.execute_script(measure)}
    assert len(found) > 60
    assert {place: excess for place, excess in found.items() if excess > 1} == {}


def test_formulas_are_typeset(built, visit, browser):
    visit("docs/method/")
    above, below = (each.rect for each in browser.find_elements("css selector", "math mfrac > *")[:2])
    assert above["y"] + above["height"] <= below["y"]
    assert not [page for page in built.rglob("index.html") if "\\varepsilon" in page.read_text("utf-8")]


@pytest.mark.parametrize(
    ("words", "anchor"), [("ipmf.fit", "ipmf.fit"), ("Bridge.sample", "ipmf.Bridge.sample")]
)
def test_the_search_box_is_in_view_and_finds_a_name(visit, browser, words, anchor):
    def first_results(_):
        return browser.execute_script(
            "return [...document.querySelectorAll('.md-search-result__link')].map(a => a.hash)"
        )[:3]

    visit("docs/photos/")
    box = browser.find_element("css selector", "input[name=query]")
    assert box.is_displayed() and 0 <= box.rect["y"] < 100
    box.click()
    box.send_keys(words)
    assert WebDriverWait(browser, 30).until(lambda _: f"#{anchor}" in first_results(_))
