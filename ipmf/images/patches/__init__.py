"""A bridge between the patches of pictures: their encoder, and the decoder that draws what has moved."""
