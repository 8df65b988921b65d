"""What holds a refiner's output to its input."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ipmf.images.pixels import structure

# Cost weights of squared change (in units of the destination's spread), new colour, new texture and lost
# `structure`.
_ALIGNED, _SCENES = (0.06, 0.0, 0.0, 0.2), (0.005, 2.0, 0.25, 0.0)
_FLAT = 1e-4  # The squared slope, in those units, of the grain in a clear sky.
_SHARPENING = 1.4  # The squared slope may grow by this factor for free.
_LEAST_STRUCTURE, _BARRIER = 0.6, 10.0  # Below _LEAST_STRUCTURE, the layout's weight rises by _BARRIER.


def change_cost(x: Tensor, base: Tensor, y: Tensor, spread: Tensor, aligned: bool, boldness: float) -> Tensor:
    """Return the cost of refining `base`, the decoded translation of `x`, into `y`."""
    of_change, of_colour, of_texture, of_layout = _ALIGNED if aligned else _SCENES
    base, output = (avg_pool2d(each / spread, 2, ceil_mode=True) for each in (base, y))
    cost = of_change / boldness**2 * (output - base).square().mean()
    cost = cost + of_colour * _new_colour(base, output).square().mean()
    cost = cost + of_texture * new_texture(base, output).square().mean()
    kept = structure(x, y)
    return cost + of_layout * (1 - kept) + _BARRIER * (_LEAST_STRUCTURE - kept).relu()


def new_texture(base: Tensor, output: Tensor) -> Tensor:
    """Return the log of the rise in local contrast, which a streak raises most where all was smooth."""

    def contrast(x: Tensor) -> Tensor:
        padded = pad(x, (0, 1, 0, 1), "replicate")
        slopes = padded.diff(dim=2)[..., :-1].square() + padded.diff(dim=3)[:, :, :-1].square()
        return avg_pool2d(slopes.mean(1, keepdim=True), 5, 2, 2, count_include_pad=False) + _FLAT

    return (contrast(output) / (_SHARPENING * contrast(base))).log().relu()


def _new_colour(base: Tensor, output: Tensor) -> Tensor:
    """Return the part of an output's colour that is not a faded copy of its base's. Grey or white is free."""
    old, new = (each - each.mean(1, keepdim=True) for each in (base, output))
    kept = (old * new).sum(1, keepdim=True) / (old.square().sum(1, keepdim=True) + 1e-6)
    return new - kept.clamp(0, 1).detach() * old
