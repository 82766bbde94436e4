"""Runs jobs serially, in threads, in worker processes or on a Dask cluster. Independent of what the jobs compute."""
