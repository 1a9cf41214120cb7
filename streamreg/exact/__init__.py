"""The exact accumulator, and the solvers that need nothing but it."""
