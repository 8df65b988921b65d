"""Encoders: from pictures, or wide tables, to the few coordinates that a bridge moves, and back."""

from ipmf.encoders.autoencoder import Autoencoder
from ipmf.encoders.base import Encoder
from ipmf.encoders.colours import ColourStatistics
from ipmf.encoders.components import PrincipalComponents
from ipmf.encoders.external import External

ENCODERS: dict[str, type[Encoder]] = {
    kind.name: kind for kind in (PrincipalComponents, Autoencoder, ColourStatistics)
}
ENCODER_NAMES = (*ENCODERS, "none")
KINDS = ENCODERS | {External.name: External}
"""Every kind that a model file may hold."""
