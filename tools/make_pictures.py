"""Runs each guide's first block and the gallery's examples, and puts their pictures in docs/pictures.

python tools/make_pictures.py [NAME ...]    a guide's or an example's; by default all
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
PICTURES = ROOT / "docs" / "pictures"
GUIDES = ("photos", "steering", "sampling", "tables", "cells", "fields", "core", "convergence")
EXAMPLES = {  # Each example's picture.
    "translate": "dial.jpg",
    "fields": "fields.png",
    "reference_paths": "paths.png",
    "torchsde_sampling": "paths.png",
    "adversarial_loop": "adversarial.png",
    "shoes_in_pixels": "shoes.png",
}


def made_by(arguments, picture):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("checkpoints", "examples"):
            Path(folder, name).symlink_to(ROOT / name)
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True)
        return Image.open(Path(folder, picture)).convert("RGB")


def draw_guide(name):
    text = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    code, file = re.search(r"(?s)```python\n(.*?)```.*?\(pictures/(.*?)\)", text).groups()
    picture = made_by(["-c", code], file)
    if name == "photos":
        picture = Image.fromarray(np.hstack([Image.open(ROOT / "examples" / "landscape.jpg"), picture]))
    save(picture, file)


def save(picture, file):
    picture.thumbnail((1600, 1600), Image.Resampling.LANCZOS)
    picture.save(PICTURES / file, quality=85)


for name in sys.argv[1:] or [*GUIDES, *(f"{each}.py" for each in EXAMPLES)]:
    if name.endswith(".py"):
        file = EXAMPLES[Path(name).stem]
        save(made_by([f"examples/{name}"], file), f"example-{Path(name).stem}{Path(file).suffix}")
    else:
        draw_guide(name)
