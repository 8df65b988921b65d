"""Bridges with a Gaussian-mixture potential, after LightSB (Korotin et al. 2024)."""
