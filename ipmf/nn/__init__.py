"""Networks for `ipmf.core`, and the preconditioning and potentials that `ipmf.fit` adds. See docs/core.md."""

from ipmf.nn.adapters import FromDiffusers, TimeFirst
from ipmf.nn.critics import ImageCritic, VectorCritic
from ipmf.nn.endpoint import Endpoint, Moments
from ipmf.nn.mlp import MLP
from ipmf.nn.potential import Potential
from ipmf.nn.potential_fitting import fit_potential
from ipmf.nn.unet import UNet

__all__ = [
    "MLP",
    "Endpoint",
    "FromDiffusers",
    "ImageCritic",
    "Moments",
    "Potential",
    "TimeFirst",
    "UNet",
    "VectorCritic",
    "fit_potential",
]
