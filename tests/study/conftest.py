"""One small study of images and one of a table, both from the command line."""

import os

import pandas as pd
import pytest
import tomli_w
from PIL import Image
from support import TINY, bars, blobs

from ipmf.cli import main

SETTINGS = "encoder = 'none'\niteration_rate = 0.015\n"
SETTINGS += (
    "first_steps = 250\niteration_steps = 10\nbatch_size = 32\nmatch_size = 256\nedits = 64\nwidth = 16\n"
)
# The slash makes a folder, whose name is part of the file's.
HOSTILE = "<img src=x onerror=alert(1)>&amp;'</script><!--$DATA" if os.name == "posix" else "&amp;'$DATA"


def run_study(root, settings, *arguments):
    (root / "quick.toml").write_text(settings)
    with pytest.raises(SystemExit) as stop:
        main([*map(str, ["tradeoff", *arguments, "--out", root / "run", "--config", root / "quick.toml"])])
    assert stop.value.code == 0
    return root / "run"


@pytest.fixture(scope="session")
def hostile_name():
    return HOSTILE


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    for side, name in enumerate(("trainA", "trainB")):
        for index, image in enumerate(bars(400, side, upright=bool(side))):
            path = root / "my data" / name / f"{HOSTILE}{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return run_study(root, SETTINGS, root / "my data", "--iterations", 1)


@pytest.fixture(scope="session")
def table_study(tmp_path_factory):
    """Three starts that converge over ten iterations, so that their marks crowd together."""
    root = tmp_path_factory.mktemp("table")
    files = root / "it's $DATA; <b>.csv" if os.name == "posix" else root / "a b.csv", root / "b.csv"
    for file, rows in zip(files, blobs(1000), strict=True):
        pd.DataFrame(rows, columns=[*"xyz"]).to_csv(file, index=False)
    settings = {name: value for name, value in TINY.items() if name != "progress"}
    settings |= {"first_steps": 60, "iterations": 10}
    return run_study(root, tomli_w.dumps(settings), *files, "--start", "independent,identity,ot")
