"""Image files, to and from pictures."""
