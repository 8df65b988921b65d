"""What is trained before the bridge between pictures: the encoder, and then the refiner.

The refiner needs no trained bridge, so every iteration after it is a whole model.
"""
