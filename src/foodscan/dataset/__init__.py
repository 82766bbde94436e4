"""The dataset format: its layout on disk, its records, and their reader and writer."""
