"""Carrying a user's vectors, images and files across a trained model, in batches of bounded memory."""
