"""CSV as people save it: finding its dialect, its header and its footer, and parsing a piece of it."""
