"""Signals, volumes and latents on a grid: their space, defaults and scores."""
