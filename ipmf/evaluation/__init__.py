"""The metrics and plots that all kinds of data share."""
