"""The marginal critic, which holds outputs made from real inputs to the destination's law."""
