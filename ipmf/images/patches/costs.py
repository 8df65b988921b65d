"""What a decoder pays for changing a picture. The critic alone would let it change anything."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ipmf.images.patches.crops import Crops
from ipmf.images.patches.decoder import PatchDecoder
from ipmf.images.patches.encoder import as_rows
from ipmf.images.patches.network import spread_over
from ipmf.images.pixels import new_texture, structure

_OF_CHANCE = 10.0  # The cost of squared change if the sides' contents differ only by chance.


class SceneCosts:
    """Parts of a scene get new textures, and the rest stays as it is."""

    focus = 1.5
    """A crop is drawn in proportion to this power of its mean squared move."""
    judged = 16
    """The number of the latents that the critic sees."""
    change, change_at_rest = 0.001, 0.2
    """The costs of squared change: everywhere, and where the latents hardly move."""

    def __init__(self, crops: Crops, of_textures: bool = False) -> None:
        """Latents `of_textures` measure the edges themselves, so any move asks for those to change."""
        self.stride, self.edges = crops.stride, 0 if of_textures else 2

    def __call__(self, decoder: PatchDecoder, base: Tensor, y: Tensor, move: Tensor) -> Tensor:
        """Return the cost of turning `base` into `y`, where the latents have the relative `move`."""
        at_rest = (-((1 - decoder.chance) * move).square()).exp()
        prices = self.change_at_rest * spread_over(at_rest, y) + self.change + _OF_CHANCE * decoder.chance**3
        of_change = (prices * ((y - base) / decoder.spread).square()).mean()
        return of_change + self._of_form(decoder, base, y, at_rest)

    def _of_form(self, decoder: PatchDecoder, base: Tensor, y: Tensor, at_rest: Tensor) -> Tensor:
        """Where the latents move little, no streaks should appear, and edges should stay in place."""
        kept = spread_over(at_rest.sqrt(), y)
        streaks = new_texture(*(avg_pool2d(each / decoder.spread, 2) for each in (base, y))).square()
        # Sides that differ only by chance in their contents may well differ in sharpness.
        moved_edges = (1 - decoder.chance) * (1 - structure(base, base.lerp(y, kept)))
        return 0.1 * (spread_over(kept, streaks) * streaks).mean() + self.edges * moved_edges


class AlignedCosts(SceneCosts):
    """An aligned subject changes all over, and keeps its shape and its colours.

    Its patches move independently, so a critic of the whole subject would tell outputs by their latents.
    """

    focus, judged, change, change_at_rest = 0, 0, 0.03, 0.1

    def __init__(self, crops: Crops, of_textures: bool = False) -> None:
        super().__init__(crops, of_textures)
        self.colour_move = _colour_move(crops) + 1e-4

    def _of_form(self, decoder: PatchDecoder, base: Tensor, y: Tensor, at_rest: Tensor) -> Tensor:
        """Colours cost less the further the bridge moves them, as between sides of inverted contrast."""
        of_colours = avg_pool2d(y - base, self.stride).square().mean() / self.colour_move
        return 0.2 * (1 - structure(base, y)) + 0.1 * of_colours


def _colour_move(crops: Crops) -> float:
    """Return the mean square by which the plan moves a patch's colour, which is linear in its latents."""
    views = crops.views
    z, colours = (as_rows(each) for each in (views.z, avg_pool2d(views.x, crops.stride).float()))
    z = z - z.mean(0)
    slopes = torch.linalg.pinv(z.T @ z) @ (z.T @ colours)
    return float((as_rows(crops.end.cpu() - views.z) @ slopes).square().mean())


def costs_for(aligned: bool) -> type[SceneCosts]:
    return AlignedCosts if aligned else SceneCosts
