"""Trains a model on a `Problem`. What depends on the kind of data reaches it through `kind.Kind`."""
