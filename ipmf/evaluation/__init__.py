"""Measuring and picturing what a bridge does."""
