"""Encoders: from pictures, or wide tables, to the few coordinates that a bridge moves, and back."""

from ipmf.encoders.autoencoder import Autoencoder
from ipmf.encoders.base import Encoder
from ipmf.encoders.colours import ColourStatistics
from ipmf.encoders.components import PrincipalComponents

ENCODERS: dict[str, type[Encoder]] = {
    kind.name: kind for kind in (PrincipalComponents, Autoencoder, ColourStatistics)
}
ENCODER_NAMES = (*ENCODERS, "none")
