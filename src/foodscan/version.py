"""The release. A dataset's stages are done again when it changes."""

__version__ = "0.1.0"
