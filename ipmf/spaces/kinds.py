"""Every kind of space, by its name in a model file."""

from collections.abc import Callable

from ipmf.spaces.base import Space
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.photos import PhotoSpace
from ipmf.spaces.vectors import VectorSpace

SPACES: dict[str, Callable[..., Space]] = {
    space.kind: space for space in (FieldSpace, ImageSpace, PhotoSpace, VectorSpace)
}
