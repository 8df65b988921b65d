"""Reads and writes tables, as files and as the containers of pandas and AnnData."""
