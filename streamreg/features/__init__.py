"""Columns to numbers: types, missing values, categories and formula terms."""
