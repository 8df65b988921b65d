"""Our own files: atomic writes, the model file, the run folder and the Hub."""
