"""One value for each sample, such as its label, mass or time: given as an array, or as a column's name."""

from typing import Any

import numpy as np
import torch

from ipmf.data.samples import Samples, Table, listed
from ipmf.errors import InputError


def annotation(samples: Samples, given: Any, what: str) -> np.ndarray:
    """Read one value for each sample. Booleans and categories become text; integers and floats are kept."""
    import pandas as pd

    if isinstance(given, str):
        if (found := samples.column(given)) is None:
            names = samples.column_names
            cure = f"It has {listed(names, 20)}." if names else "Pass an array."
            raise InputError(f"{samples.name} has no column {given!r}, for the {what}. {cure}")
        given = found
    values = np.asarray(given.numpy(force=True) if isinstance(given, torch.Tensor) else given)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (len(samples),):
        raise InputError(
            f"The {what} must be one value for each of the {len(samples):,} samples of {samples.name}, and "
            f"not of shape {values.shape}."
        )
    column = pd.Series(values).infer_objects()
    for row in np.flatnonzero(column.isna() | column.isin(["", np.inf, -np.inf]))[:1]:
        raise InputError(f"Sample {row} of {samples.name} (counting from 0) has no {what}. Fill it in.")
    is_category = getattr(getattr(given, "dtype", None), "name", None) == "category"
    return column.to_numpy() if column.dtype.kind in "iuf" and not is_category else as_text(column)


def as_accepted(samples: Samples, accepted: Samples) -> Samples:
    """Return the samples to read annotations from. Flat values accepted as one row have one annotation."""
    if len(samples) == len(accepted):
        return samples
    return samples.as_row() if isinstance(samples, Table) and samples.as_row else accepted


def spelt(label: object) -> str:
    """Convert a label to text, so that 1, 1.0 and "1" are one label."""
    return str(int(label)) if isinstance(label, float | np.floating) and label % 1 == 0 else str(label)


def as_text(values: Any) -> np.ndarray:
    return np.array([*map(spelt, values)])


def as_numbers(values: np.ndarray, what: str) -> np.ndarray:
    try:
        # float32 goes through text, so that 0.1 stays 0.1.
        numbers = (values.astype(str) if values.dtype == np.float32 else values).astype(float)
    except ValueError as error:
        raise InputError(f"The {what} must be numbers ({error}).") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"The {what} must be finite numbers.")
    return numbers


def for_each_side(given: Any, what: str) -> tuple[Any, Any]:
    """Split `given` into the source's and the target's part. A column's name applies to both."""
    if given is None or isinstance(given, str):
        return given, given
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise InputError(f"Give the {what} as a column's name, or as a pair: the source's and the target's.")
    return given[0], given[1]
