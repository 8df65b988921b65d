"""The features in which perceptual, Fréchet and kernel distances between images are taken."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from ipmf.data.space import Space
from ipmf.errors import InputError, first_line
from ipmf.evaluation.metrics import Features
from ipmf.evaluation.scores import FeatureChoice
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.images.patches import dinov2
from ipmf.images.pretrained import download

_SIDES, _GRID, _ORIENTATIONS = (64, 32, 16, 8), 4, 4
DINOV2, _TORCHVISION_INCEPTION = "dinov2", "inception-tv"
_GAIN = 4  # Brings typical features near 1, where the kernel distance's kernel is meant to work.


def edge_features(images: Tensor) -> Tensor:
    """Map images (n, c, h, w) on [-1, 1] to (n, d): local colours, and edges by orientation and scale."""
    features = [adaptive_avg_pool2d(images, 2).flatten(1)]
    for side in _SIDES:
        size = [min(side, length) for length in images.shape[2:]]
        if side == _SIDES[-1] or side < 2 * max(images.shape[2:]):
            small = pad(interpolate(images, size, mode="bilinear", antialias=True), (0, 1, 0, 1), "replicate")
            down, right = small.diff(dim=2), small.diff(dim=3)
            down, right = down[..., 1:] + down[..., :-1], right[..., 1:, :] + right[..., :-1, :]
            for index in range(_ORIENTATIONS):
                angle = math.pi * index / _ORIENTATIONS
                energy = (math.cos(angle) * right + math.sin(angle) * down).square().mean(1, keepdim=True)
                features.append(_GAIN * adaptive_avg_pool2d(energy / 4, _GRID).sqrt().flatten(1))
    return torch.cat(features, dim=1)


EDGES = Features("edges", edge_features)


def choose_features(space: Space, choice: FeatureChoice, device: torch.device) -> Features:
    if callable(choice):
        return Features(getattr(choice, "__name__", type(choice).__name__), choice)
    if choice is None or choice == "edges":
        return EDGES
    if choice == DINOV2:
        dinov2.load_weights(dinov2.SOURCE, dinov2.REVISION)
        return Features(DINOV2, lambda images: dinov2.class_token(images, device))
    if space.shape[0] not in (1, 3):
        raise InputError(f"{choice} takes grey or RGB images, not {space.shape[0]} channels. Use edges.")
    if choice == _TORCHVISION_INCEPTION:
        return _torchvision_inception(device)
    kind, _, weights = str(choice).partition(":")
    return _inception(weights, device) if kind == "inception" else _from_hub(str(choice), device)


def _inception(weights: str, device: torch.device) -> Features:
    """Load torch-fidelity's 2015 network of FID and KID, from the file `weights` or else by download."""
    fidelity = import_extra("torch_fidelity", "inception", "Inception's features")
    try:
        network = fidelity.FeatureExtractorInceptionV3("inception", ["2048"], weights or None)
        network = network.eval().to(device)
    except Exception as error:  # A download and torch's reader fail in many ways.
        raise InputError(
            f"Cannot get Inception's weights ({first_line(error)}). Name a copy of torch-fidelity's "
            "file as inception:PATH, or choose other features."
        ) from error

    def embed(images: Tensor) -> Tensor:
        return network((255 * _as_rgb(images)).round().byte().to(device))[0]

    return Features("inception", embed)


def _torchvision_inception(device: torch.device) -> Features:
    """Load Inception-v3 with torchvision's weights, whose distances are near the usual FID but not equal."""
    from torchvision.models import inception_v3

    network = inception_v3(init_weights=False, aux_logits=False)
    try:
        weights = load_file(download("timm/inception_v3.tv_in1k"))
    except Exception as error:  # huggingface_hub raises its own errors, and those of its HTTP client.
        raise InputError(f"Cannot get Inception's weights ({first_line(error)}). Connect once.") from error
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    network.fc = torch.nn.Identity()
    network.eval().to(device, memory_format=torch.channels_last)

    def embed(images: Tensor) -> Tensor:
        return network(interpolate(2 * _as_rgb(images.to(device)) - 1, 299, mode="bilinear"))

    return Features(_TORCHVISION_INCEPTION, embed)


def _from_hub(choice: str, device: torch.device) -> Features:
    """Load a vision model by hub id or folder. A suffix such as "@112" overrides its input size in px."""
    match = re.fullmatch(r"(.+)@([1-9][0-9]*)", choice)
    name, folder = (match[1], Path(match[1]).expanduser()) if match else (choice, Path(choice).expanduser())
    if "/" not in name and not folder.is_dir():
        raise InputError(
            f"Unknown features {choice!r}. Choose edges, dinov2, inception-tv, inception, a folder, or a "
            "hub id such as facebook/dinov2-small."
        )
    transformers = import_extra("transformers", "features", "A pretrained model's features")
    place = str(folder) if folder.is_dir() else name
    if not folder.is_dir():
        announce_hub(name)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(place)
        whole, loading = transformers.AutoModel.from_pretrained(
            place, use_safetensors=True, output_loading_info=True
        )
        check_loaded(loading["missing_keys"])
        network = getattr(whole, "vision_model", whole).float().eval().to(device)  # CLIP also has text.
        side = int(match[2]) if match else _side_of(processor)
        mean = torch.tensor(processor.image_mean).view(-1, 1, 1)
        spread = torch.tensor(processor.image_std).view(-1, 1, 1)

        def embed(images: Tensor) -> Tensor:
            large = interpolate(_as_rgb(images), (side, side), mode="bicubic", antialias=True).clamp(0, 1)
            result = network(pixel_values=((large - mean) / spread).to(device))
            return result.pooler_output.flatten(1)

        features = Features(Path(name).name + (f"@{side}" if match else ""), embed)
        features(torch.zeros(1, 3, side, side))
    except Exception as error:  # The hub and each kind of model have errors of their own.
        raise InputError(
            f"Cannot take features from {choice} ({first_line(error)}). Give a transformers vision "
            "model that has safetensors weights and a pooled output, or choose edges."
        ) from error
    return features


def _side_of(processor: Any) -> int:
    sizes = [dict(getattr(processor, name, None) or {}) for name in ("crop_size", "size")]
    return next(size[key] for size in sizes for key in ("height", "shortest_edge") if size.get(key))


def _as_rgb(images: Tensor) -> Tensor:
    """Convert grey or RGB images on [-1, 1] to RGB on [0, 1]."""
    return images.clamp(-1, 1).expand(-1, 3, -1, -1) / 2 + 0.5
