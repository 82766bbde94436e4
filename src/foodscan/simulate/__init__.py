"""Procedural meals with exact ground-truth volumes, and virtual sensors that scan them."""
