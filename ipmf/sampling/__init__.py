"""Runs a trained model on samples that have been read, in batches of bounded memory."""
