"""The way from a source to Blocks, as Dask tasks."""
