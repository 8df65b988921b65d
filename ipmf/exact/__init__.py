"""Exact answers to test trained bridges against: NumPy in float64, sharing no code with the solvers."""

from ipmf.exact import discrete, finite, gaussian, mixtures, references

__all__ = ["discrete", "finite", "gaussian", "mixtures", "references"]
