"""Fingerprints column names and labels for a resumed run, since a checksum of the values misses them."""

import json
import zlib
from collections.abc import Sequence

from ipmf.spaces.conditions import Conditions

NAMES = ("columns' names", "condition's labels or range")


def naming(columns: Sequence[str] | None, conditions: Conditions | None) -> dict[str, str]:
    """Return a fingerprint for each entry of NAMES that applies to the data."""
    found = columns, [*conditions.labels, *conditions.range] if conditions else None
    return {
        name: f"checksum {zlib.crc32(json.dumps(list(values)).encode()):08x}"
        for name, values in zip(NAMES, found, strict=True)
        if values
    }
