"""The package version, in a file of its own so that reading it imports nothing."""

__version__ = "0.1.0"
