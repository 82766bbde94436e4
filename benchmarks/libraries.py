"""Compare foodscan's Poisson reconstruction and its ray caster with Open3D's.

    python benchmarks/libraries.py

Times are CPU seconds, the minimum of three runs. Both reconstructions get the same noisy oriented points, and Open3D's
octree depth is the one whose cells are nearest in size to foodscan's. Errors are relative to the source mesh's volume.
"""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import open3d
import trimesh
from accuracy import print_row

from foodscan.geometry.mesh import Mesh
from foodscan.geometry.poisson import convert_indicator_to_sdf, refine_sdf, remove_small_components, solve_indicator
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.surfels import Surfels

CELL_M = 0.0015
NOISE_M = 0.0002
# Open3D's default ratio of the octree's side to the extent of the points.
OCTREE_SCALE = 1.1
RAY_COUNT = 200_000
REPEAT_COUNT = 3
IMPORT_SCRIPT = "import time, numpy; start_s = time.process_time(); import {}; print(time.process_time() - start_s)"


def make_solids():
    """Return food-sized solids by name, with vertices about a cell apart."""
    solids = {
        "Sphere, 60 mm": trimesh.creation.icosphere(5, 0.03),
        "Torus, 110 mm": trimesh.creation.torus(0.04, 0.015, 256, 96),
        "Slab, 100 × 70 × 10 mm": trimesh.creation.box([0.1, 0.07, 0.01]),
    }
    meshes = {name: Mesh.from_uniform_colour(solid.vertices, solid.faces) for name, solid in solids.items()}
    return {name: subdivide_mesh(mesh, CELL_M) for name, mesh in meshes.items()}


def time_call(function):
    """Return the result of `function`, and its minimum CPU time in seconds."""
    durations_s = []
    for _ in range(REPEAT_COUNT):
        start_s = time.process_time()
        result = function()
        durations_s.append(time.process_time() - start_s)
    return result, min(durations_s)


def reconstruct_by_fft(surfels):
    sdf = refine_sdf(convert_indicator_to_sdf(solve_indicator(surfels, CELL_M)), surfels)
    return remove_small_components(sdf, surfels, min_area_m2=1e-4)[0].extract_isosurface()


def reconstruct_with_open3d(surfels):
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(surfels.points))
    cloud.normals = open3d.utility.Vector3dVector(surfels.normals)
    depth = round(np.log2(OCTREE_SCALE * np.ptp(surfels.points, axis=0).max() / CELL_M))
    mesh, _ = open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(
        cloud, depth, scale=OCTREE_SCALE, n_threads=1
    )
    return Mesh.from_uniform_colour(np.array(mesh.vertices), np.array(mesh.triangles))


def compare_poisson(solids, rng):
    print_row("Solid", "FFT, s", "Open3D, s", "Speed-up", "FFT, volume error", "Open3D, volume error")
    print_row(*["---"] * 6)
    for name, solid in solids.items():
        exact = Surfels.from_mesh(solid)
        noisy_points = exact.points + exact.normals * rng.normal(0, NOISE_M, (len(exact), 1))
        surfels = Surfels(noisy_points, exact.normals, exact.areas_m2, exact.colours)
        fft_mesh, fft_s = time_call(partial(reconstruct_by_fft, surfels))
        open3d_mesh, open3d_s = time_call(partial(reconstruct_with_open3d, surfels))
        errors = (f"{100 * (mesh.volume_m3 / solid.volume_m3 - 1):+.2f} %" for mesh in (fft_mesh, open3d_mesh))
        print_row(name, f"{fft_s:.3f}", f"{open3d_s:.2f}", f"{open3d_s / fft_s:.0f}", *errors)


def build_embreex_caster(mesh, rays):
    ray_caster = RayCaster(mesh)
    ray_caster.cast_rays(rays[:1, :3], rays[:1, 3:])  # The first query builds the BVH.
    return lambda: ray_caster.cast_rays(rays[:, :3], rays[:, 3:])


def build_open3d_caster(mesh, rays):
    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    scene.cast_rays(rays[:1], nthreads=1)
    return lambda: scene.cast_rays(open3d.core.Tensor.from_numpy(rays), nthreads=1)


def compare_ray_casters(mesh, rng):
    print_row("Binding", "Import, s", f"Build {len(mesh.faces):,} faces, s", f"Cast {RAY_COUNT:,} rays, s")
    print_row(*["---"] * 4)
    rays = rng.uniform(*mesh.bounds, (RAY_COUNT, 2, 3)).reshape(-1, 6).astype(np.float32)
    for name, module, build_caster in [
        ("embreex", "embreex.mesh_construction, embreex.rtcore_scene", build_embreex_caster),
        ("Open3D", "open3d", build_open3d_caster),
    ]:
        command = [sys.executable, "-c", IMPORT_SCRIPT.format(module)]
        import_s = min(float(subprocess.check_output(command)) for _ in range(REPEAT_COUNT))
        cast_rays, build_s = time_call(partial(build_caster, mesh, rays))
        print_row(name, f"{import_s:.2f}", f"{build_s:.3f}", f"{time_call(cast_rays)[1]:.3f}")


def main():
    solids, rng = make_solids(), np.random.default_rng(0)
    compare_poisson(solids, rng)
    print()
    compare_ray_casters(solids["Torus, 110 mm"], rng)


if __name__ == "__main__":
    main()
