"""What watches a run: the protocol, the callbacks that every run has, and loggers."""
