"""Ray casting with Embree, through embreex.

Open3D also wraps Embree, and casts rays at the same rate, but importing it costs every process about 0.8 CPU seconds
and 55 MB. `benchmarks/libraries.py` compares the two.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, compute_dot_products
from foodscan.geometry.mesh import Mesh

# An arbitrary direction, so that no face of a procedural solid is parallel to it.
PROBE_DIRECTION = np.array([0.0123, 0.0456, 1.0])
# A ray restarts this fraction of the largest vertex coordinate beyond each hit: about 16 float32 rounding errors.
RESTART_OFFSET_RATIO = 2e-6
# A ray and its result take about 100 bytes.
MAX_BATCH_RAYS = 200_000
# A thread takes longer to start than fewer rays take to cast.
MIN_RAYS_PER_THREAD = 2000


@dataclass(frozen=True)
class RayHits:
    """The first intersection of each of (...) rays with a mesh."""

    face_indices: IntArray
    """(...); -1 for a miss."""
    distances: FloatArray
    """(...) ray parameters, in multiples of the direction vector; infinite for a miss."""
    u: FloatArray
    """(...) barycentric weight of the face's second vertex; undefined for a miss."""
    v: FloatArray
    """(...) barycentric weight of the face's third vertex; undefined for a miss."""

    @property
    def barycentric_weights(self) -> FloatArray:
        """(..., 3) weights of the face's vertices."""
        return np.stack([1 - self.u - self.v, self.u, self.v], axis=-1)


class RayCaster:
    """A bounding volume hierarchy (BVH) of a mesh. Ray origins and directions broadcast to (..., 3).

    Args:
        mesh: The triangles to intersect.
        thread_count: Threads that share the rays of a query. Does not affect the result.
    """

    def __init__(self, mesh: Mesh, thread_count: int = 1) -> None:
        self.mesh = mesh
        self._thread_count = thread_count

    @cached_property
    def _scene(self) -> EmbreeScene:
        scene = EmbreeScene(robust=True)
        TriangleMesh(scene, self.mesh.vertices.astype(np.float32), self.mesh.faces.astype(np.int32))
        return scene

    def cast_rays(self, origins: FloatArray, directions: FloatArray) -> RayHits:
        """Return the first intersection of each ray."""
        shape, chunks = self._run_query(origins, directions, output=True)
        face_indices, distances, u, v = (
            np.concatenate([chunk[key] for chunk in chunks]).reshape(shape) for key in ("primID", "tfar", "u", "v")
        )
        return RayHits(face_indices, np.where(face_indices >= 0, distances, np.inf), u, v)

    def test_occlusion(self, origins: FloatArray, directions: FloatArray) -> BoolArray:
        """Return the (...) mask of the rays that intersect the mesh."""
        shape, chunks = self._run_query(origins, directions, query="OCCLUDED")
        return np.concatenate(chunks).reshape(shape) != -1

    def test_containment(self, points: FloatArray) -> BoolArray:
        """Return the (N,) mask of the (N, 3) `points` that are inside the mesh, which must be watertight."""
        min_corner, max_corner = self.mesh.bounds
        is_in_bounds = ((points >= min_corner) & (points <= max_corner)).all(axis=1)
        # The winding number (exits minus entries), unlike crossing parity, is correct where solids overlap. Exits and
        # entries have separate BVHs, so that a ray counts both faces where two solids touch.
        is_exit = compute_dot_products(self.mesh.area_vectors, PROBE_DIRECTION) > 0
        exit_counts = np.zeros(len(points), int)
        exit_counts[is_in_bounds] = self._count_crossings(self.mesh.faces[is_exit], points[is_in_bounds])
        is_inside = exit_counts > 0
        entry_counts = self._count_crossings(self.mesh.faces[~is_exit], points[is_inside])
        is_inside[is_inside] = exit_counts[is_inside] > entry_counts
        return is_inside

    def _count_crossings(self, faces: IntArray, origins: FloatArray) -> IntArray:
        """Return the (N,) number of (F, 3) `faces` crossed along `PROBE_DIRECTION` from each of (N, 3) `origins`."""
        ray_caster = RayCaster(replace(self.mesh, faces=faces, labels=None), self._thread_count)
        restart_offset = RESTART_OFFSET_RATIO * np.abs(self.mesh.bounds).max()
        crossing_counts = np.zeros(len(origins), int)
        ray_indices, previous_faces = np.arange(len(origins)), np.full(len(origins), -1)
        while len(ray_indices):
            hits = ray_caster.cast_rays(origins, PROBE_DIRECTION)
            is_hit = hits.face_indices >= 0
            # At a grazing angle, rounding can restart a ray in front of the face that it has just crossed.
            crossing_counts[ray_indices] += is_hit & (hits.face_indices != previous_faces)
            origins = origins[is_hit] + (hits.distances[is_hit, None] + restart_offset) * PROBE_DIRECTION
            ray_indices, previous_faces = ray_indices[is_hit], hits.face_indices[is_hit]
        return crossing_counts

    def _run_query(
        self, origins: FloatArray, directions: FloatArray, **options: object
    ) -> tuple[tuple[int, ...], list]:
        """Return the (...) shape of the rays, and Embree's result for each consecutive chunk of them."""
        shape = np.broadcast_shapes(origins.shape, directions.shape)[:-1]
        rays = np.empty((2, *shape, 3), np.float32)
        for axis in range(3):  # NumPy copies long columns several times faster than rows of three.
            rays[0, ..., axis], rays[1, ..., axis] = origins[..., axis], directions[..., axis]
        rays, scene = rays.reshape(2, -1, 3), self._scene
        chunk_count = min(self._thread_count, rays.shape[1] // MIN_RAYS_PER_THREAD)
        if chunk_count <= 1:
            return shape, [scene.run(*rays, **options)]
        with ThreadPoolExecutor(chunk_count) as thread_pool:  # embreex releases the GIL.
            chunks = np.array_split(rays, chunk_count, axis=1)
            return shape, list(thread_pool.map(lambda chunk: scene.run(*chunk, **options), chunks))


def split_into_batches(source_indices: IntArray, rays_per_source: int) -> list[IntArray]:
    """Split `source_indices` into consecutive batches of at most `MAX_BATCH_RAYS` rays."""
    batch_size = MAX_BATCH_RAYS // rays_per_source
    return [source_indices[start : start + batch_size] for start in range(0, len(source_indices), batch_size)]
