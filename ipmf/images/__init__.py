"""Images: their files, space, encoder, refiner, defaults and scores."""
