"""How similar, how real and how varied a bridge's translations of held-out images are."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.data.marginal import split
from ipmf.data.samples import Samples
from ipmf.data.space import Loader
from ipmf.errors import InputError
from ipmf.evaluation import metrics
from ipmf.evaluation.figures import text_table
from ipmf.evaluation.metrics import DISTANCES, Features, small_sample_warnings
from ipmf.evaluation.scores import Scores
from ipmf.hardware import rows_per_call
from ipmf.images.colours import ColourMap, colour_maps_of
from ipmf.images.dataset import ImageDataset
from ipmf.images.features import DINOV2, choose_features
from ipmf.images.patches.encoder import Patches
from ipmf.images.patches.features import PRETRAINED
from ipmf.images.pixels import structure
from ipmf.model import DIRECTIONS, Model
from ipmf.sampling.options import SamplingOptions

_FEWEST_IMAGES = 4
_TRANSLATED_TWICE = 256  # The fewest images translated twice for diversity, if there are that many.
_LEAST_STRUCTURE = 0.25


def evaluate_images(
    both_ways: Sequence[SamplingOptions], given: Sequence[Samples], features: Features, max_points: int
) -> dict[str, Any]:
    model, seed = both_ways[0].model, both_ways[0].seed
    datasets = [_dataset(model, data, side) for side, data in enumerate(given)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoders = [model.space.loader(dataset, side, cached=False) for side, dataset in enumerate(datasets)]
        sides = [split(encode, len(dataset), 0) for encode, dataset in zip(encoders, datasets, strict=True)]
        maps = colour_maps_of(sides, model.space.shape[0], max_points)
    translated = [
        _translate(sampling, _batches(model, dataset, encode, seed, max_points), features, colour_map)
        for sampling, dataset, encode, colour_map in zip(both_ways, datasets, encoders, maps, strict=True)
    ]
    counts = [len(of_x) for _, of_x, _, _ in translated]
    result: dict[str, Any] = {"features": features.name, "images": counts}
    for origin, direction in enumerate(DIRECTIONS):
        scores, of_x, of_y, of_mapped = translated[origin]
        real = translated[1 - origin][1]
        # Fréchet's bias depends on the counts, so the bridge is also scored at the floor's counts.
        count = min(len(real) // 2, len(of_y))
        other, half = real[:count], real[count:]
        result[direction] = scores | {
            f"{features.name}_{name}": {
                "bridge": distance(of_y, real),
                "copy": distance(of_x, real),
                "colour_map": distance(of_mapped, real),
                "halved": distance(of_y[:count], half),
                "floor": distance(other, half),
            }
            for name, distance in DISTANCES.items()
        }
    smeared = [
        f"The {direction} outputs keep little of their inputs' structure, whatever their other scores."
        for direction in DIRECTIONS
        if result[direction]["structure"]["bridge"] < _LEAST_STRUCTURE
    ]
    return result | {"warnings": small_sample_warnings(min(counts)) + smeared}


def _dataset(model: Model, samples: Samples, side: int) -> ImageDataset:
    dataset = model.space.accept(samples, side)
    assert isinstance(dataset, ImageDataset)
    if len(dataset) < _FEWEST_IMAGES:
        raise InputError(
            f"{dataset.name} has {len(dataset)} image(s). Evaluation needs at least {_FEWEST_IMAGES}."
        )
    return dataset


def _batches(
    model: Model, dataset: ImageDataset, encode: Loader, seed: int, most: int
) -> Iterator[tuple[list[Any], Tensor]]:
    """Yield keys and states in a random order. An image larger than the model's view is cropped at random."""
    order = np.random.default_rng(seed).permutation(len(dataset))[:most]

    def batch(first: int, rows: int) -> tuple[list[Any], Tensor]:
        indices = order[first : first + rows]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(first)
            return [dataset.keys[index] for index in indices], encode(indices, "view")

    rows = rows_per_call(batch(0, 1)[1].shape[1:])
    return (batch(first, rows) for first in range(0, len(order), rows))


def _translate(
    sampling: SamplingOptions,
    batches: Iterator[tuple[list[Any], Tensor]],
    features: Features,
    colour_map: ColourMap,
) -> tuple[dict[str, dict[str, float]], Tensor, Tensor, Tensor]:
    """Return similarity and diversity scores, and features of the inputs, outputs and recoloured inputs."""
    terms: dict[tuple[str, str], list[tuple[float, int]]] = {}
    embedded: dict[str, list[Tensor]] = {"copy": [], "bridge": [], "colour_map": []}
    for keys, x in batches:
        twice = sum(map(len, embedded["copy"])) < _TRANSLATED_TWICE
        (y,) = sampling.states_at([1 - sampling.origin], x, keys)
        found: dict[tuple[str, str], float] = {}
        for column, outputs in zip(embedded, (x, y, colour_map(x)), strict=True):
            embedded[column].append(features(outputs))
            distance = metrics.cosine_distance(embedded["copy"][-1], embedded[column][-1])
            found["mse", column] = metrics.mse(x, outputs)
            found["ssim", column] = metrics.ssim(x, outputs)
            found["structure", column] = float(structure(x, outputs))
            found[f"{features.name}_distance", column] = distance
        if twice:
            (again,) = sampling.states_at([1 - sampling.origin], x, [(key, "again") for key in keys])
            found["diversity", "bridge"] = metrics.mse(y, again)
            distance = metrics.cosine_distance(embedded["bridge"][-1], features(again))
            found[f"{features.name}_diversity", "bridge"] = distance
        for key, value in found.items():
            terms.setdefault(key, []).append((value, len(x)))
    means: dict[str, dict[str, float]] = {}
    for (name, column), each in terms.items():
        means.setdefault(name, {})[column] = sum(v * n for v, n in each) / sum(n for _, n in each)
    of_x, of_y, of_mapped = map(torch.cat, embedded.values())
    return means, of_x, of_y, of_mapped


def images_as_text(result: dict[str, Any]) -> str:
    columns = {
        "bridge": "bridge",
        "copy": "copying the input",
        "colour_map": "the colour map",
        "halved": "bridge, on half",
        "floor": "real, on half",
    }
    rows = [
        [direction, name.replace("_", " "), *(metric.get(column, "") for column in columns)]
        for direction in DIRECTIONS
        for name, metric in result[direction].items()
    ]
    lines = [
        "{:,} source and {:,} target images.".format(*result["images"]),
        text_table(["direction", "metric", *columns.values()], rows),
    ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in result["warnings"])])


class ImageScores(Scores):
    load_features, as_text = staticmethod(choose_features), staticmethod(images_as_text)

    @staticmethod
    def default_features(settings: Mapping[str, Any]) -> str | None:
        """Edges hardly tell one kind of photograph from another. A model with no download keeps to them."""
        is_pretrained = (
            settings.get("encoder") == Patches.name or settings.get("critic_features") == PRETRAINED
        )
        return DINOV2 if is_pretrained else None

    def similarity(self, x: Tensor, y: Tensor, of_x: Tensor, of_y: Tensor) -> dict[str, float]:
        return super().similarity(x, y, of_x, of_y) | {
            "structure": float(structure(x, y)),
            "ssim": metrics.ssim(x, y),
            "distance": metrics.cosine_distance(of_x, of_y),
        }

    def evaluate(
        self, both_ways: Sequence[SamplingOptions], sides: Sequence[Samples], max_points: int | None
    ) -> dict[str, Any]:
        return evaluate_images(both_ways, sides, self.features, max_points or 10_000)
