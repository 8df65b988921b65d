"""The starts: where pairs come from before there is a network to simulate them."""

from collections.abc import Callable

from torch import Tensor

from ipmf.core import BrownianBridge, couplings

Start = Callable[[Tensor, Tensor, BrownianBridge], couplings.Pairs]
"""Makes pairs from unrelated batches `x_0` and `x_1`."""

STARTS: dict[str, Start] = {
    "independent": couplings.independent,
    "reference": couplings.reference_ends,
    "identity": couplings.identity,
    "ot": couplings.minibatch_ot,
}
FROM_DATA = ("colour", "potential", "sdedit", "pairs")
"""Starts that a run builds from its data: a colour map, potentials, or pairs that are made beforehand."""
START_NAMES = (*STARTS, *FROM_DATA)
CLASSICAL_STARTS = ("independent", "reference", "identity")
