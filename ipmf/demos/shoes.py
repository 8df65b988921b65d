"""Sneakers to ankle boots, from the part of Fashion-MNIST that ships with the package."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from ipmf.api import fit
from ipmf.evaluation.figures import image_rows
from ipmf.storage import atomic, model_file

_SHOWN = 12


def load_shoes() -> dict[str, np.ndarray]:
    """Load the arrays `sneakers`, `boots`, `test_sneakers` and `test_boots`, each uint8 (n, 28, 28)."""
    with (files("ipmf.demos") / "fashion_mnist" / "shoes.npz").open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def as_states(pictures: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pictures)[:, None] / 127.5 - 1


def run(out: Path, minutes: float) -> str:
    shoes = load_shoes()
    bridge = fit(shoes["sneakers"], shoes["boots"], minutes=minutes, out=out)
    sneakers, boots = shoes["test_sneakers"][:_SHOWN], shoes["test_boots"][:_SHOWN]
    rows = [sneakers, bridge.sample(sneakers, seed=0), boots, bridge.sample(boots, "backward", seed=0)]
    picture = out / "before-after.png"
    atomic.write(picture, image_rows([*map(as_states, rows)]))
    return (
        f"Model:   {out / model_file.NAME_IN_RUN}\n"
        f"Picture: {picture}\n"
        "Its rows are unseen sneakers, the same as boots, unseen boots, and the same as sneakers."
    )
