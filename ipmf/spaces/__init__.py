"""Converts users' data to the states that a bridge moves, with one `Space` for each kind of data."""
