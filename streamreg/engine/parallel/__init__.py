"""Passes whose pieces are independent: each task reads its own, and only sums or predictions come back."""
