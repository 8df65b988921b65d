"""Tables and plain vectors: their files, space, defaults, postprocessing and scores."""
