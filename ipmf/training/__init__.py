"""Carries out the procedure: its setup, its schedule, its pairs and its gradient steps."""
