"""An exact fit for each group of `--by`."""
