"""Where and how work runs: torch devices, worker processes, Dask clusters and the terminal."""
