"""The features in which perceptual, Fréchet and kernel distances are taken."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ipmf.errors import InputError, first_line
from ipmf.evaluation.edges import edge_features
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.spaces.base import Space

_BATCH = 32


@dataclass(frozen=True)
class Features:
    name: str
    """The prefix of the name of every metric taken in these features."""
    embed: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def __call__(self, states: Tensor) -> Tensor:
        """Map states (n, ...) to features (n, d), returned on the CPU."""
        parts = []
        for batch in states.split(_BATCH):
            part = self.embed(batch)
            if not (
                isinstance(part, Tensor)
                and part.ndim == 2
                and len(part) == len(batch)
                and part.isfinite().all()
            ):
                raise InputError(
                    f"The features {self.name} must map n images to a finite tensor of shape (n, d)."
                )
            parts.append(part.float().cpu())
        return torch.cat(parts)


EDGES = Features("edges", edge_features)


def choose_features(
    choice: str | Callable[[Tensor], Tensor] | None, space: Space, device: torch.device
) -> Features:
    if not space.pixels:
        if choice is not None:
            raise InputError("features are for images, and this is a bridge of vectors. Leave them out.")
        return Features("raw", lambda states: space.scale * states.flatten(1))
    if callable(choice):
        return Features(getattr(choice, "__name__", type(choice).__name__), choice)
    if choice is None or choice == "edges":
        return EDGES
    if space.shape[0] not in (1, 3):
        raise InputError(f"{choice} takes grey or RGB images, not {space.shape[0]} channels. Use edges.")
    kind, _, weights = str(choice).partition(":")
    return _inception(weights, device) if kind == "inception" else _from_hub(str(choice), device)


def _inception(weights: str, device: torch.device) -> Features:
    """Load torch-fidelity's 2015 network of FID and KID, from the file `weights` or else by download."""
    fidelity = import_extra("torch_fidelity", "inception", "Inception's features")
    try:
        network = (
            fidelity.FeatureExtractorInceptionV3("inception", ["2048"], weights or None).eval().to(device)
        )
    except Exception as error:  # A download and torch's reader fail in many ways.
        raise InputError(
            f"Cannot get Inception's weights ({first_line(error)}). Name a copy of torch-fidelity's "
            "file as inception:PATH, or choose other features."
        ) from error

    def embed(images: Tensor) -> Tensor:
        return network((255 * _as_rgb(images)).round().byte().to(device))[0]

    return Features("inception", embed)


def _from_hub(choice: str, device: torch.device) -> Features:
    """Load a vision model by hub id or folder. A suffix such as "@112" overrides its input size in px."""
    match = re.fullmatch(r"(.+)@([1-9][0-9]*)", choice)
    name, folder = (match[1], Path(match[1]).expanduser()) if match else (choice, Path(choice).expanduser())
    if "/" not in name and not folder.is_dir():
        raise InputError(
            f"Unknown features {choice!r}. Choose edges, inception, a folder, or a hub id such as "
            "facebook/dinov2-small."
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
        mean, spread = (
            torch.tensor(each).view(-1, 1, 1) for each in (processor.image_mean, processor.image_std)
        )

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
