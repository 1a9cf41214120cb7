"""The Model, and the file that holds it."""
