"""File formats and file operations that are not specific to a dataset."""
