"""Draws the README's winter.jpg and shapes.png with the shipped models.

python tools/make_pictures.py data/colored-mnist/testA
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import ipmf
from ipmf.demos.shoes import load_shoes

ROOT, SHOWN, POSITIONS = Path(__file__).parents[1], 8, (1, 0.75, 0.5, 0)


def shipped(name):
    return ipmf.load(ROOT / "checkpoints" / f"{name}.safetensors")


photo = Image.open(ROOT / "examples" / "landscape.jpg")
pair = Image.fromarray(np.hstack([photo, shipped("summer2winter").sample(photo, seed=0)]))
pair.thumbnail((1800, 1800), Image.Resampling.LANCZOS)
pair.save(ROOT / "docs" / "winter.jpg", quality=85)

threes = np.stack([Image.open(path) for path in sorted(Path(sys.argv[1]).iterdir())[:SHOWN]])
inputs = {"shoes": load_shoes()["test_sneakers"][:SHOWN], "colored-mnist": threes}
figure = Figure((10, 3.05), layout="constrained")
for axes, (name, x) in zip(figure.subplots(1, 2), inputs.items(), strict=True):
    bridge = shipped(name)
    rows = [x, *(bridge.sample(x, seed=0, similarity=value) for value in POSITIONS)]
    axes.imshow(np.vstack([np.hstack(row) for row in rows]), "gray", interpolation="nearest")
    axes.set_yticks((np.arange(len(rows)) + 0.5) * x.shape[1], ["input", *map(str, POSITIONS)])
    axes.set_xticks([])
figure.savefig(ROOT / "docs" / "shapes.png", dpi=120)
