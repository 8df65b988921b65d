"""How near outputs stay to their inputs, by the measures that suit the space."""

from torch import Tensor

from ipmf.evaluation import metrics
from ipmf.spaces.base import Space
from ipmf.structure import structure


def similarity(space: Space, x: Tensor, y: Tensor, of_x: Tensor, of_y: Tensor) -> dict[str, float]:
    """Measure how near outputs `y` are to inputs `x`. `of_x` and `of_y` are their features."""
    found = {"mse": space.scale**2 * metrics.mse(x, y)}
    if space.pixels:
        found["structure"] = float(structure(x, y))
        found |= {"ssim": metrics.ssim(x, y), "distance": metrics.cosine_distance(of_x, of_y)}
    return found
