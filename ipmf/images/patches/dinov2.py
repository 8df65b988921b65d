"""The patch tokens of a frozen DINOv2 (Oquab et al. 2023). A model file names its weights, and omits them."""

import math
from collections.abc import Mapping
from functools import cache

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import conv2d, gelu, interpolate, layer_norm, linear, scaled_dot_product_attention

from ipmf.errors import InputError, first_line
from ipmf.images.pretrained import IMAGENET, download
from ipmf.nn.grids import with_channels

SOURCE, REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
WIDTH = 384
LARGE_VIEW = 128
"""Smaller pictures are enlarged for DINOv2, and have smaller patches."""
_PATCH, _HEADS = 14, 6

Weights = Mapping[str, Tensor]


@cache
def load_weights(source: str, revision: str) -> Weights:
    try:
        return load_file(download(source, revision))
    except Exception as error:  # huggingface_hub raises its own errors, and those of its HTTP client.
        raise InputError(
            f"Photographs need {source}, which cannot be downloaded ({first_line(error)}). Connect "
            "once, or copy it into Hugging Face's cache. To train with no download, give refine=False "
            "(--no-refine), which changes only colours, or critic_features='pixels' and no encoder. To "
            "score with none, give features='edges'."
        ) from error


@cache
def _converted(source: str, revision: str, device: torch.device, dtype: torch.dtype) -> Weights:
    return {name: each.to(dtype).to(device) for name, each in load_weights(source, revision).items()}


def tokens(x: Tensor, grid: tuple[int, int], source: str, revision: str) -> Tensor:
    """Map pictures (n, c, h, w) on [-1, 1] to a token for each cell of `grid`: (n, WIDTH, *grid)."""
    return _all_tokens(x, grid, source, revision)[:, 1:].mT.unflatten(2, grid)


def class_token(x: Tensor, device: torch.device) -> Tensor:
    """Describe whole pictures as (n, WIDTH). They are seen at 224 px, or at 112 px if they are small."""
    side = 16 if min(x.shape[2:]) >= LARGE_VIEW else 8
    square = interpolate(x, (_PATCH * side,) * 2, mode="bicubic", antialias=True).to(device)
    return _all_tokens(square, (side, side), SOURCE, REVISION)[:, 0]


def _all_tokens(x: Tensor, grid: tuple[int, int], source: str, revision: str) -> Tensor:
    # Tensors that are made while tracing hold no values, and must stay out of the cache.
    convert = _converted.__wrapped__ if torch.compiler.is_compiling() else _converted
    weights = convert(source, revision, x.device, x.dtype)

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def normalised(hidden: Tensor, name: str) -> Tensor:
        return layer_norm(hidden, (WIDTH,), *layer(name), 1e-6)

    mean, spread = x.new_tensor(IMAGENET)[..., None, None]
    rgb = interpolate(with_channels(x, 3), [_PATCH * side for side in grid], mode="bicubic") / 2 + 0.5
    patches = conv2d(
        (rgb.clamp(0, 1) - mean) / spread, *layer("embeddings.patch_embeddings.projection"), _PATCH
    )
    of_class, of_patches = weights["embeddings.position_embeddings"].tensor_split([1], 1)
    square = of_patches.mT.unflatten(2, (math.isqrt(of_patches.shape[1]), -1))
    patches = patches + interpolate(square, grid, mode="bicubic")
    first = (weights["embeddings.cls_token"] + of_class).expand(x.shape[0], -1, -1)
    hidden = torch.cat([first, patches.flatten(2).mT], 1)
    for index in range(sum(name.endswith("norm1.weight") for name in weights)):
        block = f"encoder.layer.{index}"
        seen = normalised(hidden, f"{block}.norm1")
        query, key, value = (
            _linear(seen, *layer(f"{block}.attention.attention.{name}"))
            .unflatten(2, (_HEADS, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        change = _linear(attended, *layer(f"{block}.attention.output.dense"))
        hidden = hidden.addcmul(change, weights[f"{block}.layer_scale1.lambda1"])
        wide = gelu(_linear(normalised(hidden, f"{block}.norm2"), *layer(f"{block}.mlp.fc1")))
        hidden = hidden.addcmul(
            _linear(wide, *layer(f"{block}.mlp.fc2")), weights[f"{block}.layer_scale2.lambda1"]
        )
    return normalised(hidden, "layernorm")


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a linear layer to tokens (n, count, width).

    On a CPU, torch gives products in float32 to MKL, and convolutions to oneDNN. On AMD's processors, oneDNN
    is twice as quick.
    """
    if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
        return linear(x, weight, bias)
    return conv2d(x[:, None].movedim(3, 1), weight[..., None, None], bias).movedim(1, 3)[:, 0]
