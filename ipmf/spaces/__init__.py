"""Users' values as the states that a bridge moves: one `Space` for each kind of data."""
