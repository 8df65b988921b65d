"""Roots of covariance matrices, and the distance built on them."""

import numpy as np


def root(covariance: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def bures_wasserstein(mean_a: np.ndarray, cov_a: np.ndarray, mean_b: np.ndarray, cov_b: np.ndarray) -> float:
    """The squared 2-Wasserstein distance between two Gaussians."""
    half = root(cov_a)
    shared = np.sqrt(np.linalg.eigvalsh(half @ cov_b @ half).clip(0)).sum()
    return float(np.square(mean_a - mean_b).sum() + np.trace(cov_a) + np.trace(cov_b) - 2 * shared)
