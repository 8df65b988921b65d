"""The manual's code blocks, in their order, on stand-ins for the user's files and with tiny settings."""

import re
import shlex
from pathlib import Path

import anndata
import numpy as np
import pytest
from PIL import Image
from support import ROOT, TINY, blobs, squares

import ipmf
from ipmf.training.request import Request

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
BLOCK = re.compile(r"(?s)```(python|sh)\n(.*?)```")


def blocks_of(page):
    return BLOCK.findall((ROOT / page).read_text("utf-8"))


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(("summer", "winter", "test_summer", "test_winter", "twos", "frames")):
        Path(name).mkdir()
        for number, image in enumerate(squares(index % 2)):
            Image.fromarray(image).save(f"{name}/{number}.png")
    Image.new("L", (12, 12), 255).save("mask.png")
    cells = anndata.AnnData(obs={"day": np.repeat([0, 1, 3], 40), "cell_type": ["A", "B"] * 60})
    cells.obsm["X_pca"] = blobs(120)[0]
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad("cells.h5ad")
    Path("examples").mkdir()
    with Image.open(ROOT / "examples" / "landscape.jpg") as photo:
        photo.reduce(16).save("examples/landscape.jpg")
    Path("checkpoints").symlink_to(ROOT / "checkpoints")


@pytest.fixture
def tiny_runs(monkeypatch):
    def shorten(request):
        object.__setattr__(request, "settings", {**request.settings, **tiny})
        usual(request)

    tiny = {
        name: TINY[name] for name in ("iterations", "first_steps", "iteration_steps", "batch_size", "width")
    }
    tiny, usual = tiny | {"minutes": None}, Request.__post_init__
    monkeypatch.setattr(Request, "__post_init__", shorten)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page) and page != "docs/runs.md"])
def test_every_block_runs_and_the_first_draws_the_guides_picture(page, users_files, tiny_runs, cli):
    if page == "docs/steering.md":  # It goes on from the guide to photos.
        ipmf.fit("summer", "winter", out="runs/seasons", progress=False)
    names = {}
    for language, code in blocks_of(page):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("ipmf "):
                done = cli(*shlex.split(line, comments=True)[1:])
                assert done.status == 0, done.err
    picture = (
        "winter.jpg"
        if page == "README.md"
        else re.search(r"pictures/(.*?)\)", (ROOT / page).read_text("utf-8"))[1]
    )
    assert np.ptp(Image.open(picture)) > 100
