"""Exports a dataset in the formats of other tools. `api.export` is the entry point, with one module per format."""
