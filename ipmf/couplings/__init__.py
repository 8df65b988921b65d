"""Where pairs come from before there is a network to simulate them."""

from collections.abc import Callable

from torch import Tensor

from ipmf.couplings.assignment import minibatch_ot
from ipmf.couplings.starts import Pairs, identity, independent, reference

Start = Callable[[Tensor, Tensor, float], Pairs]
"""Makes pairs from unrelated batches `x_0` and `x_1`, given epsilon."""

STARTS: dict[str, Start] = {
    "independent": independent,
    "reference": reference,
    "identity": identity,
    "ot": minibatch_ot,
}
START_NAMES = (*STARTS, "colour", "potential", "sdedit", "pairs")
"""The last four need the data: its colour map or potentials, or pairs made before training (`stored`)."""
CLASSICAL_STARTS = ("independent", "reference", "identity")
