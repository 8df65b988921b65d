"""A study's page in a browser, for images and for a table."""

import base64
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import PHOTO, ROOT, scenes

import ipmf
from ipmf.study.scoring import COPY, REAL, best_balanced, front, runs_in
from ipmf.study.state import StudyState

webdriver = pytest.importorskip("selenium.webdriver")
Keys = webdriver.Keys
pytestmark = pytest.mark.slow
LAPTOP, PHONE = (1280, 800), (390, 844)


def title(point):
    return f"{point.series} {point.stage}".strip()


class Page:
    """A study's page, opened from a copy that has none of the study's files beside it."""

    def __init__(self, browser, folder, elsewhere):
        self.browser, self.folder, self.points = browser, folder, StudyState.read(folder).points
        self.address = Path(shutil.copy(folder / "report.html", elsewhere)).as_uri()
        self.run = browser.execute_script
        self.open(LAPTOP)

    def open(self, size, fragment=""):
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.browser.get("about:blank")
        self.browser.get(self.address + fragment)
        self.settle()

    def settle(self):
        self.browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def follow(self, path):
        next(option for option in self.all("#path option") if option.text == path).click()

    def choose(self, name):
        self.all("tbody button")[[*map(title, self.points)].index(name)].click()

    def shown(self):
        """Return the selected point, after checking that the picture, the marks and the controls agree."""
        marked, picture, caption, on_slider = self.run("""return [
            [...$$("[aria-current=true]")].map((each) => Number(each.dataset.point)),
            $("#outputs").src, $("#title").textContent, onPath()[$("#slider").value]]""")
        point = self.points[on_slider]
        assert len(marked) >= 2 and {*marked} == {on_slider}
        assert base64.b64decode(picture.split(",")[1]) == (self.folder / point.picture).read_bytes()
        assert caption in (f"{title(point)}.", f"{title(point)} (best balanced).")
        return point

    def is_on_screen(self, selector):
        script = """const box = $(arguments[0]).getBoundingClientRect();
            return box.height > 0 && box.top > -1 && box.bottom < innerHeight + 1 && box.right < innerWidth"""
        return self.run(script, selector)

    def scrolls_sideways(self):
        return self.run('return [...$$("html, #viewer, #scores")].some((e) => e.scrollWidth > e.clientWidth)')


@pytest.fixture(params=["study", "table_study"])
def page(request, browser, tmp_path):
    yield Page(browser, request.getfixturevalue(request.param), tmp_path)
    assert not browser.get_log("browser")


def test_it_opens_on_the_best_point_with_the_plot_and_the_pictures_in_view(page):
    assert page.shown() == best_balanced(page.points)
    assert all(map(page.is_on_screen, ("#plot", "#inputs", "#outputs", "#real", "#slider", "#command")))
    assert not page.scrolls_sideways()


@pytest.mark.skipif(os.name == "nt", reason="the quoting is that of POSIX shells")
@pytest.mark.parametrize(("name", "similarity"), [("identity first fit", None), ("dial similarity 1", 1)])
def test_its_command_runs_the_selected_model_in_a_shell(page, cli, tmp_path, name, similarity):
    page.choose(name)
    line, root = page.find("#command").text, page.folder.parent
    source = next(root.glob("it's*.csv"), root / "my data" / "trainA")
    assert str(root) not in (page.folder / "report.html").read_text("utf-8")
    shell = f'ipmf() {{ "$PYTHON" -m ipmf "$@" --device cpu; }}; {line}'
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    subprocess.run(["sh", "-c", shell], cwd=page.folder, env=variables, check=True)

    (found,) = (page.folder / "translated").glob(name.replace(" ", "-") + "*")
    flags = "--out", tmp_path / found.name, *(("--similarity", similarity) if similarity else ())
    assert cli("translate", page.folder / page.shown().model, source, *flags).status == 0

    def read(path):
        return [*map(Image.open, sorted(path.rglob("*.png")))] if path.is_dir() else pd.read_csv(path)

    assert len(read(found)) >= 400
    np.testing.assert_allclose(*(np.array(read(p), float) for p in (found, tmp_path / found.name)), atol=1e-3)


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_a_click_on_the_centre_of_a_mark_selects_it(page, size):
    page.open(size)
    for index, point in enumerate(page.points):
        x, y = page.run(
            """const mark = $(`#plot [data-point="${arguments[0]}"]`);
            mark.scrollIntoView({ block: "center" });
            const box = mark.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2]""",
            index,
        )
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "x": round(x), "y": round(y), "button": "left", "clickCount": 1}
            page.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)
        assert page.shown() == point


def test_the_trained_models_fill_most_of_the_plot(page):
    marks, plot = [each.rect for each in page.all("#plot [data-point]")], page.find("#plot").rect
    trained = marks[: sum(map(len, runs_in(page.points).values()))]
    assert np.ptp([mark["x"] for mark in trained]) > plot["width"] / 2
    assert np.ptp([mark["y"] for mark in trained]) > plot["height"] / 2


def test_it_explains_the_plot_the_starts_and_the_metrics(page):
    text = page.find("body").text
    for words in ("Down and to the left is better", "grey band is the Pareto front", "begins at its hollow"):
        assert words in text
    assert "A start, or initial coupling, is" in text
    hollow = [int(each.get_attribute("data-point")) for each in page.all("#plot [fill='#fff']")]
    assert [page.points[index] for index in hollow] == [run[0] for run in runs_in(page.points).values()]
    meanings = {term.text: said.text for term, said in zip(page.all("dt"), page.all("dd"), strict=True)}
    assert len({*meanings.values()}) == len(meanings) and "optimal transport" in meanings["ot"]
    assert {point.series for point in page.points} <= meanings.keys()
    for header in page.all("th")[1:-1]:
        assert any(term.startswith(f"{header.text} (") and "er is more" in term for term in meanings)


def test_it_draws_each_metric_against_the_iteration(page):
    runs, charts = runs_in(page.points), page.all("#curves svg")
    assert len(charts) == len(page.all("th")) - 2
    assert [each.text for each in page.all("#run-legend span")] == [*runs]
    points = [point for run in runs.values() for point in run]
    for chart in charts:
        curves = [each.get_dom_attribute("points") for each in chart.find_elements("tag name", "polyline")]
        x, y = np.array([place.split(",") for curve in curves for place in curve.split()], float).T
        values = [point.figures[chart.get_attribute("data-metric")] for point in points]
        assert len(curves) == len(runs)
        assert np.corrcoef(x, [point.iteration for point in points])[0, 1] == pytest.approx(1)
        assert np.corrcoef(y, values)[0, 1] == pytest.approx(-1)


def test_the_slider_moves_along_the_front_and_the_dial(page):
    page.follow("Along the front")
    page.find("#slider").send_keys(Keys.HOME)
    assert len(front(page.points)) > 2
    for point in front(page.points):
        assert page.shown() == point
        assert page.all("tr[aria-current=true] td")[-1].text == "yes"
        assert f"MSE {point.figures['mse']:.3g}," in page.find("#figures").text
        page.find("#slider").send_keys(Keys.RIGHT)
    page.follow("Along the dial")
    page.find("#slider").send_keys(Keys.HOME)
    assert title(page.shown()) == "dial similarity 1"


def test_the_selection_survives_back_and_a_reload(page):
    page.follow("From identity")
    page.find("#slider").send_keys(Keys.HOME)
    page.browser.get("about:blank")
    for action in (page.browser.back, page.browser.refresh):
        action()
        page.settle()
        assert title(page.shown()) == "identity first fit"
    page.open(LAPTOP, "#99-nothing")
    assert page.shown() == best_balanced(page.points)


def test_choosing_a_baseline_moves_the_controls_and_gives_no_command(page):
    for name in (COPY, REAL):
        page.choose(name)
        assert title(page.shown()) == name
        assert page.find("#path option:checked").text == "Baselines"
        assert not page.find("#command").is_displayed()


def test_the_keyboard_reaches_every_row(page):
    page.run('$("#slider").focus()')
    for point in page.points:
        webdriver.ActionChains(page.browser).send_keys(Keys.TAB, Keys.ENTER).perform()
        assert page.shown() == point
        assert page.is_on_screen("#outputs") and page.is_on_screen(":focus")


def test_it_fits_a_phone(page):
    page.open(PHONE)
    assert not page.scrolls_sideways()
    sizes = page.run("""return [...$$("svg text")].map((text) => {
        const { a, b } = text.getScreenCTM();
        return Math.hypot(a, b) * parseFloat(getComputedStyle(text).fontSize) })""")
    assert min(sizes) > 11
    page.choose(REAL)
    assert page.is_on_screen("#outputs")


def test_file_names_stay_text(study, browser, tmp_path, hostile_name):
    page = Page(browser, study, tmp_path)
    assert page.find("#names span").get_attribute("textContent").startswith(hostile_name)
    assert [each.get_property("naturalWidth") > 0 for each in page.all("img")] == [True] * 3
    assert not browser.get_log("browser")


def test_photographs_from_python_keep_their_size_and_fit_beside_the_plot(browser, tmp_path):
    ipmf.tradeoff(scenes(20, 0), scenes(20, 1) ** 2, starts="identity", out=tmp_path / "run", **PHOTO)
    page = Page(browser, tmp_path / "run", tmp_path)
    heights = [each.get_property("naturalHeight") for each in page.all("img")]
    assert len({*heights}) == 1 and heights[0] >= 64
    assert all(map(page.is_on_screen, ("#plot", "#inputs", "#outputs", "#real", "#command")))
    assert page.find("#command").text.endswith(" INPUT --out OUTPUT")
    assert "your own INPUT" in page.find("#usage").text
    assert not browser.get_log("browser")


def test_a_dial_alone_opens_on_its_centre(browser, cli, image_model, folders, tmp_path):
    (config := tmp_path / "short.toml").write_text("first_steps = 2\nbatch_size = 4")
    flags = "--dial-only", "--init", image_model, "--iterations", 0, "--config", config
    assert cli("tradeoff", *folders, "--out", tmp_path / "run", *flags).status == 0
    page = Page(browser, tmp_path / "run", tmp_path)
    assert title(page.shown()) == "dial similarity 0.5"
    assert not page.all("#curves") and "grey band" not in page.find("body").text
    assert not (page.folder / "iterations.png").exists()
    assert not browser.get_log("browser")
