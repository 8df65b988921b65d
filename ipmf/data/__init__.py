"""Reading what users bring, and writing results in the same form."""
