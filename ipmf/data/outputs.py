"""Results as the bytes of a file."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ipmf.data.images.image_files import encode_picture
from ipmf.data.samples import Samples, Table
from ipmf.data.tables.table_files import format_of


def file_encoder(path: Path, like: Samples, accepted: Samples) -> Callable[[Iterable[Any]], bytes]:
    """Takes the parts that the `accepted` samples became. `like` is their file as it was read."""
    if isinstance(like, Table):
        encode = format_of(path).encode
        return lambda parts: encode(path, np.asarray(accepted.assemble(parts)), like)
    return lambda parts: encode_picture(path, *parts)
