"""The exact fit and the one-pass reference of a model of several classes."""
