"""The one training loop, and what surrounds it: settings, schedule, run folder and reporting."""
