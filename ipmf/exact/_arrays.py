"""Conversion of users' arrays to NumPy floats, and roots of covariance matrices."""

from typing import Any

import numpy as np

from ipmf.errors import InputError


def as_floats(values: Any) -> np.ndarray:
    """Convert to float64. A tensor may need gradients, be on another device or have a type NumPy lacks."""
    try:
        return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"An array of numbers is needed ({error}).") from error


def in_order_of(frame: Any, other: Any) -> np.ndarray:
    """Convert `frame` to floats, with its columns in the order of `other`'s if their names match."""
    names = [getattr(each, "column_names", getattr(each, "columns", ())) for each in (frame, other)]
    for plain in (str, lambda name: str(name).casefold()):
        own, wanted = ([*map(plain, each)] for each in names)
        if own and sorted(own) == sorted(set(wanted)):
            return as_floats(frame)[:, [*map(own.index, wanted)]]
    return as_floats(frame)


def root(covariance: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def bures_wasserstein(mean_a: np.ndarray, cov_a: np.ndarray, mean_b: np.ndarray, cov_b: np.ndarray) -> float:
    """The squared 2-Wasserstein distance between two Gaussians."""
    half = root(cov_a)
    shared = np.sqrt(np.linalg.eigvalsh(half @ cov_b @ half).clip(0)).sum()
    return float(np.square(mean_a - mean_b).sum() + np.trace(cov_a) + np.trace(cov_b) - 2 * shared)
