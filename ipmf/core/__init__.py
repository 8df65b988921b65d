"""The parts of IPMF, on plain tensors, for a training loop of your own. `ipmf.fit` runs on these too.

A batch has shape (n, ...). `network(x_t, t)`, with `t` of shape (n,), predicts the far end `x_1`. Each
direction has its own clock, which runs from 0 at its start to 1. See docs/core.md.
"""

from ipmf.core.couplings import identity, independent, minibatch_ot, reference_ends
from ipmf.core.flow import probability_flow
from ipmf.core.loop import alternate
from ipmf.core.losses import adversarial_losses, matching_loss
from ipmf.core.process import Process
from ipmf.core.reference import BrownianBridge, OrnsteinUhlenbeck, Reference
from ipmf.core.simulation import simulate

__all__ = [
    "BrownianBridge",
    "OrnsteinUhlenbeck",
    "Process",
    "Reference",
    "adversarial_losses",
    "alternate",
    "identity",
    "independent",
    "matching_loss",
    "minibatch_ot",
    "probability_flow",
    "reference_ends",
    "simulate",
]
