"""From a full scan to watertight meshes and a food volume. This package accesses no files."""
