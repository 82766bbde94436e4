"""Food generators: each maps a random number generator to a coloured `RevolvedSurface` of nominal size."""
