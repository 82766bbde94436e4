"""General algorithms on arrays, meshes, point clouds and depth images. Lengths are in metres; there is no I/O."""
