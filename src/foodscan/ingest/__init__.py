"""Discovery and reading of input files, as surfaces in metres or as RGB-D frames."""
