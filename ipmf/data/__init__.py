"""Reading what users bring, and converting it to and from the states that a bridge moves."""
