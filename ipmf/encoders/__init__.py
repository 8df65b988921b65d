"""Encoders that several kinds of data share: from states to the few latents that a bridge moves, and back."""

from ipmf.encoders.autoencoder import Autoencoder
from ipmf.encoders.base import Encoder
from ipmf.encoders.components import PrincipalComponents

ENCODERS: dict[str, type[Encoder]] = {kind.name: kind for kind in (PrincipalComponents, Autoencoder)}
"""The encoders that a run can fit, by name. `ipmf.kinds.register` adds those of one kind of data."""
