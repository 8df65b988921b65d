"""Reads and writes image files, as pictures."""
