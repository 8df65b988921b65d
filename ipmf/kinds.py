"""The kinds of data that the package knows."""

from collections import ChainMap
from typing import Any

from ipmf.data.space import SPACES, Space
from ipmf.encoders import ENCODERS
from ipmf.fields.kind import Fields
from ipmf.images.kind import Images
from ipmf.tables.kind import Tables
from ipmf.training.kind import Kind

KINDS: list[Kind] = []
"""In the order in which they are asked to claim some data."""
ENCODER_NAMES = ChainMap[str, Any]({"none": None}, ENCODERS)


def register(kind: Kind) -> None:
    """Let `fit` train on a kind of data and `load` open its models. Later kinds claim data first."""
    KINDS.insert(0, kind)
    SPACES.update({space.kind: space for space in kind.spaces})
    ENCODERS.update({encoder.name: encoder for encoder in kind.encoders})


def kind_of(space: Space) -> Kind:
    return next(kind for kind in KINDS if type(space) in kind.spaces)


register(Tables())
register(Fields())
register(Images())
