"""RGB-D frames to a mesh: keyframe tracking, pose-graph optimisation and TSDF integration. Accesses no files.

A pose is a (4, 4) transform from the scene frame to the camera frame. The scene frame is that of the `MealRegion` in
the first tracked frame: Z up, the table at z = 0 and the meal's centre on the Z axis. It moves with the meal, so a
turntable and an orbiting camera are equivalent. Point arrays are (3, N) float32, several times faster than (N, 3).
"""
