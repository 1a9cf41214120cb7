"""`fit`: one pass over the rows, in their order."""
