"""Reads what users pass, of whatever kind, and writes their results to files."""
