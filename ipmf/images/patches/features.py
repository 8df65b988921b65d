"""The frozen features that the decoder's critic judges: pixels, and ResNet-18's first three stages."""

from pathlib import Path

import safetensors
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_unshuffle, relu
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ipmf.errors import InputError, first_line
from ipmf.hardware import laid_out
from ipmf.images.pretrained import FILE, IMAGENET, download
from ipmf.nn.grids import with_channels

PRETRAINED, PIXELS = "timm/resnet18.a1_in1k", "pixels"
PATCH = 4
"""Pixels are judged in squares of this side, and a picture's sides must be multiples of it."""


class FrozenFeatures(nn.Module):
    """Turns pictures (n, c, h, w) on [-1, 1] into a list of feature maps, from fine to coarse.

    This base class gives only the pixels.
    """

    def forward(self, x: Tensor) -> list[Tensor]:
        return [laid_out(pixel_unshuffle(x, PATCH))]


class ResNetFeatures(FrozenFeatures):
    kernel: Tensor
    bias: Tensor
    imagenet: Tensor

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        for module in list(resnet.eval().modules()):
            for conv, norm in (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1")):
                if isinstance(getattr(module, norm, None), nn.BatchNorm2d):
                    setattr(module, conv, fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm)))
                    setattr(module, norm, nn.Identity())
        # The 7 x 7 stem of stride 2 is a 4 x 4 one on folded pixels, whose gradient is quicker to take.
        kernel, bias = (resnet.get_parameter(f"conv1.{name}").detach() for name in ("weight", "bias"))
        self.register_buffer("kernel", pixel_unshuffle(pad(kernel, (1, 0, 1, 0)), 2))
        self.register_buffer("bias", bias)
        self.register_buffer("imagenet", torch.tensor(IMAGENET))
        self.pool = resnet.get_submodule("maxpool")
        self.stages = nn.ModuleList(resnet.get_submodule(f"layer{index}") for index in (1, 2, 3))
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> list[Tensor]:
        mean, spread = self.imagenet[..., None, None]
        rgb = (with_channels(x, 3) / 2 + 0.5 - mean) / spread
        folded = laid_out(pad(pixel_unshuffle(rgb.to(self.kernel.dtype), 2), (2, 1, 2, 1)))
        hidden, maps = relu(self.pool(conv2d(folded, self.kernel, self.bias))), super().forward(x)
        for stage in self.stages:
            hidden = stage(hidden)
            maps.append(hidden)
        return maps


def load_features(name: str) -> FrozenFeatures:
    """Load the frozen features that `name` selects.

    `name` is "pixels", or a hub id, folder or file that holds ResNet-18's weights under torchvision's names.
    """
    if name == PIXELS:
        return FrozenFeatures()
    from torchvision.models import resnet18

    file, resnet = _locate(name), resnet18()
    try:
        resnet.load_state_dict(load_file(file))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{file} does not hold ResNet-18's weights ({first_line(error)}). For critic_features, "
            f"name a folder that holds the {FILE} of {PRETRAINED}."
        ) from error
    return ResNetFeatures(resnet)


def _locate(name: str) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path / FILE if path.is_dir() else path
    try:
        return download(name)
    except Exception as error:  # huggingface_hub raises its own errors, and those of its HTTP client.
        reason = str(error).strip().partition("\n")[0] or "no answer"
        raise InputError(
            f"The refiner's pretrained features {name} are not a folder here, and cannot be downloaded "
            f"({reason}). Connect once; or copy their {FILE} from huggingface.co into a folder, and set "
            "critic_features to that folder. With critic_features='pixels' the refiner needs none, and "
            "translates less; with refine=False (--no-refine) there is no refiner."
        ) from error
