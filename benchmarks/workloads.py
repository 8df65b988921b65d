"""A short run of each kind of model on generated data, and the pace of its stages."""

import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from torchvision.models import resnet18

import ipmf

SIZE = 1.0
"""Scales the number of samples."""
KINDS = {  # The samples on a side, the shape of one, and the settings.
    "vectors": (20_000, (64,), {}),
    "signals": (500, (12, 128), {"layout": "n c l"}),
    "pixels": (500, (32, 32, 3), {"encoder": "none"}),
    "shapes": (500, (32, 32, 3), {"encoder": "autoencoder"}),
    "photos": (60, (256, 256, 3), {"encoder": "textures"}),  # The decoder of patches, with no download.
}


def sides(kind):
    """Noise under two blurs. Pictures are in 8 bits."""
    count, shape, _ = KINDS[kind]
    is_picture = len(shape) == 3
    for side in (0, 1):
        noise = np.random.default_rng(side).standard_normal((max(4, int(SIZE * count)), *shape), np.float32)
        smooth = gaussian_filter(noise, 1 + side, axes=(1, 2) if is_picture else -1)
        smooth /= smooth.std()
        yield np.uint8((128 + 40 * smooth).clip(0, 255)) if is_picture else smooth


class Meter(ipmf.Callback):
    """Finds how much a reading rises in a step, from the step `first`, or halfway, to the step `last`."""

    def __init__(self, last, read=time.perf_counter, first=None):
        self.window, self.read, self.readings = (first or last // 2, last), read, []

    def on_step(self, state):
        if state.step in self.window:
            self.stage = state.stage
            self.readings.append(self.read())

    @property
    def per_step(self):
        return (self.readings[1] - self.readings[0]) / (self.window[1] - self.window[0])


def train(kind, device, folder, *callbacks):
    """Take the meters' steps in each stage, and in each direction of the bridge's first fit."""
    steps = max(each.window[1] for each in callbacks)
    settings = KINDS[kind][2] | {"iterations": 0, "first_steps": steps, "progress": False}
    if settings.get("encoder") == "textures":  # Random weights take as long, and need no download.
        settings["critic_features"] = str(Path(folder, "resnet.safetensors"))
        save_file(resnet18().state_dict(), settings["critic_features"])
    return ipmf.fit(*sides(kind), device=device, callbacks=callbacks, **settings)


def finished_clock(device):
    """A clock that is read once the device has done all its work."""

    def read():
        getattr(torch, device).synchronize()
        return time.perf_counter()

    return read
