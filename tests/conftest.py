import os
import shutil
from functools import cache
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
import tomli_w
from PIL import Image
from support import PIXELS, ROOT, TINY, blobs, download_dinov2, keep_runs_small, squares

import ipmf
from ipmf import hardware
from ipmf.cli import main
from ipmf.images.patches import dinov2

os.environ["HF_HUB_OFFLINE"] = "1"  # No test downloads a model.
# "auto" means the CPU, since results are compared exactly. test_devices.py tries the others.
hardware.best_device_type = lambda: "cpu"
keep_runs_small()
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def vector_bridge():
    return ipmf.fit(*blobs(), epsilon=0.7, **TINY)


@pytest.fixture(scope="session")
def image_bridge():
    return ipmf.fit(squares(0), squares(1), **TINY)


@pytest.fixture(scope="session")
def pixel_bridge():
    return ipmf.fit(squares(0), squares(1), **PIXELS)


@pytest.fixture(scope="session")
def image_model(image_bridge, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "images.safetensors"
    image_bridge.save(path)
    return path


@pytest.fixture
def folders(tmp_path):
    for side, name in enumerate(("trainA", "trainB")):
        (tmp_path / name).mkdir()
        for index, image in enumerate(squares(side, 6)):
            Image.fromarray(image).save(tmp_path / name / f"{index}.png")
    return tmp_path / "trainA", tmp_path / "trainB"


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def tiny_config(tmp_path):
    path = tmp_path / "tiny.toml"
    path.write_text(tomli_w.dumps({name: value for name, value in TINY.items() if name != "progress"}))
    return path


@pytest.fixture
def shared_data():
    path = ROOT.parent / "shared" / "data"
    if not path.exists():
        pytest.skip("the public format samples are not beside this checkout")
    return path


@pytest.fixture
def real_dinov2(monkeypatch):
    """The shipped photo models were trained on the real weights."""
    load_weights = cache(download_dinov2.__wrapped__)  # Other tests must not find these in a cache.
    try:
        load_weights(dinov2.SOURCE, dinov2.REVISION)
    except ipmf.InputError:
        pytest.skip("DINOv2 is not in Hugging Face's cache")
    monkeypatch.setattr(dinov2, "load_weights", load_weights)
    monkeypatch.setattr(dinov2, "_converted", cache(dinov2._converted.__wrapped__))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    for flag in (
        "headless",
        "no-first-run",
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
        *(f"disable-{each}" for each in quiet),
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome
