"""The colour start."""

from torch import Tensor

from ipmf.colours import ColourMap
from ipmf.core.couplings import Pairs
from ipmf.core.reference import BrownianBridge


def colour(back: ColourMap, x_0: Tensor, x_1: Tensor, reference: BrownianBridge) -> Pairs:
    """Pair each picture with itself in the other side's colours."""
    return back(x_1), x_1


def colour_of_a_label(back: ColourMap, x_0: Tensor, x_1: Tensor, reference: BrownianBridge) -> Pairs:
    """Pair as `colour` does, then shift to this label's mean colour, since the map covers all labels."""
    mapped = back(x_1)
    return (mapped + (x_0 - mapped).mean((0, 2, 3), keepdim=True)).clamp(-1, 1), x_1
