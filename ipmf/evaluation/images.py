"""How similar, how real and how varied a bridge's translations of held-out images are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.data import inputs
from ipmf.errors import InputError
from ipmf.evaluation import metrics
from ipmf.evaluation.features import Features
from ipmf.evaluation.tables import text_table
from ipmf.hardware import rows_per_call
from ipmf.model import DIRECTIONS, Model
from ipmf.translation.journey import Journey

_FEWEST_IMAGES, _ENOUGH_IMAGES = 4, 2048
_TRANSLATED_TWICE = 256  # At least, where there are so many.
DISTANCES = {"frechet": metrics.frechet_distance, "kernel": metrics.kernel_distance}


def evaluate_images(
    model: Model,
    source: Any,
    target: Any,
    features: Features,
    steps: int | None,
    seed: int,
    similarity: float | None,
    max_points: int,
) -> dict[str, Any]:
    journeys = [Journey.checked(model, way, steps, None, seed, None, similarity) for way in DIRECTIONS]
    sides = [_batches(model, data, side, seed, max_points) for side, data in enumerate((source, target))]
    translated = [
        _translate(journey, batches, features) for journey, batches in zip(journeys, sides, strict=True)
    ]
    counts = [len(of_x) for _, of_x, _ in translated]
    result: dict[str, Any] = {"features": features.name, "images": counts}
    for origin, (direction, (figures, of_x, of_y)) in enumerate(zip(DIRECTIONS, translated, strict=True)):
        real = translated[1 - origin][1]
        # Fréchet's bias depends on the counts, so the floor comes with the bridge's figure at the same ones.
        count = min(len(real) // 2, len(of_y))
        other, half = real[:count], real[count:]
        result[direction] = {name: {"bridge": value} for name, value in figures.items()} | {
            f"{features.name}_{name}": {
                "bridge": distance(of_y, real),
                "copy": distance(of_x, real),
                "halved": distance(of_y[:count], half),
                "floor": distance(other, half),
            }
            for name, distance in DISTANCES.items()
        }
    return result | {"warnings": small_sample_warnings(min(counts))}


def small_sample_warnings(count: int) -> list[str]:
    warning = (
        f"With only {count:,} samples, the Fréchet distance is biased upwards and both distances are noisy. "
        "Read them against the floor, and compare only figures taken on as many samples."
    )
    return [warning] if count < _ENOUGH_IMAGES else []


def _batches(model: Model, data: Any, side: int, seed: int, most: int) -> Iterator[tuple[list[Any], Tensor]]:
    """Keys and states, in a random order. A model of crops is scored on one random crop of each image."""
    album: Any = model.space.accept(inputs.read(data, ("source", "target")[side]), side)
    if len(album) < _FEWEST_IMAGES:
        raise InputError(
            f"{album.name} has {len(album)} image(s). Evaluation needs at least {_FEWEST_IMAGES}."
        )
    order, encode = (
        np.random.default_rng(seed).permutation(len(album))[:most],
        model.space.encoder(album, side, cached=False),
    )
    rows = rows_per_call(model.space.shape, model.device)

    def batch(first: int) -> tuple[list[Any], Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(first)
            return [album.keys[index] for index in order[first : first + rows]], encode(
                order[first : first + rows]
            )

    return map(batch, range(0, len(order), rows))


def _translate(
    journey: Journey, batches: Iterator[tuple[list[Any], Tensor]], features: Features
) -> tuple[dict[str, float], Tensor, Tensor]:
    """The figures of similarity and diversity, and the features of the inputs and of the outputs."""
    terms: dict[str, list[tuple[float, int]]] = {}
    of_x: list[Tensor] = []
    of_y: list[Tensor] = []
    for keys, x in batches:
        twice = sum(map(len, of_x)) < _TRANSLATED_TWICE
        (y,) = journey.states_at([1 - journey.origin], x, keys)
        of_x.append(features(x))
        of_y.append(features(y))
        found = {
            "mse": metrics.mse(x, y),
            "ssim": metrics.ssim(x, y),
            f"{features.name}_distance": metrics.cosine_distance(of_x[-1], of_y[-1]),
        }
        if twice:
            (again,) = journey.states_at([1 - journey.origin], x, [(key, "again") for key in keys])
            found["diversity"] = metrics.mse(y, again)
            found[f"{features.name}_diversity"] = metrics.cosine_distance(of_y[-1], features(again))
        for name, value in found.items():
            terms.setdefault(name, []).append((value, len(x)))
    means = {name: sum(v * n for v, n in each) / sum(n for _, n in each) for name, each in terms.items()}
    return means, torch.cat(of_x), torch.cat(of_y)


def images_as_text(result: dict[str, Any]) -> str:
    columns = {
        "bridge": "bridge",
        "copy": "copying the input",
        "halved": "bridge, on half",
        "floor": "real, on half",
    }
    rows = [
        [direction, name.replace("_", " "), *(figure.get(column, "") for column in columns)]
        for direction in DIRECTIONS
        for name, figure in result[direction].items()
    ]
    lines = [
        "{:,} source and {:,} target images.".format(*result["images"]),
        text_table(["direction", "figure", *columns.values()], rows),
    ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in result["warnings"])])
