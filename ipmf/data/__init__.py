"""What all kinds of data share: containers, spaces, marginals, conditions and weights."""
