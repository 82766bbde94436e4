"""Orchestration: which jobs run, which are up to date, and what is saved. The algorithms are in other packages."""
