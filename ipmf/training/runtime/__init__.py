"""What surrounds a run: its processes, its console, its random generators and its signals."""
