"""Sources in Python: pandas, Polars, Arrow and Dask tables, and iterables of tables or of dicts."""
