"""Surface reconstruction, mesh repair and volume measurement, on solids with known volumes."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull

from foodscan.geometry.alpha_shape import compute_alpha_volume_m3
from foodscan.geometry.mesh import Mesh, concatenate_meshes, sample_surface
from foodscan.geometry.poisson import convert_indicator_to_sdf, refine_sdf, remove_small_components, solve_indicator
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import find_boundary_vertices, fix_winding, label_mesh_components
from foodscan.geometry.voxel_grid import compute_narrow_band

CELL_M = 0.0015


def make_sphere(radius_m, subdivisions=4):
    sphere = trimesh.creation.icosphere(subdivisions, radius_m)
    return Mesh.from_uniform_colour(sphere.vertices, sphere.faces)


def compute_sphere_volume_m3(radius_m):
    return 4 / 3 * np.pi * radius_m**3


def reconstruct_surface(mesh):
    surfels = Surfels.from_mesh(mesh)
    sdf = refine_sdf(convert_indicator_to_sdf(solve_indicator(surfels, CELL_M)), surfels)
    sdf, _ = remove_small_components(sdf, surfels, min_area_m2=1e-4)
    return sdf.extract_isosurface()


@pytest.mark.parametrize("radius_m", [0.012, 0.03])
def test_poisson_reconstruction_preserves_volume(radius_m):
    mesh = reconstruct_surface(make_sphere(radius_m))

    assert mesh.volume_m3 == pytest.approx(compute_sphere_volume_m3(radius_m), rel=0.01)


def test_poisson_reconstruction_fills_cavity():
    mesh = reconstruct_surface(concatenate_meshes([make_sphere(0.03), make_sphere(0.015).flip_faces()]))

    assert label_mesh_components(mesh).max() == 0
    assert not find_boundary_vertices(mesh).any()
    assert mesh.volume_m3 == pytest.approx(compute_sphere_volume_m3(0.03), rel=0.01)


def test_curved_subdivision_recovers_volume_of_coarse_sphere():
    coarse_sphere, expected_m3 = make_sphere(0.03, subdivisions=2), compute_sphere_volume_m3(0.03)

    assert coarse_sphere.volume_m3 < 0.97 * expected_m3
    assert subdivide_mesh(coarse_sphere, 0.002, curved=True).volume_m3 == pytest.approx(expected_m3, rel=0.005)


def test_fix_winding_flips_minority_faces():
    sphere = make_sphere(0.03)
    is_flipped = np.random.default_rng(0).random(len(sphere.faces)) < 0.3
    faces = np.where(is_flipped[:, None], sphere.faces[:, ::-1], sphere.faces)

    assert fix_winding(Mesh.from_uniform_colour(sphere.vertices, faces)).volume_m3 == pytest.approx(sphere.volume_m3)


@pytest.mark.parametrize("seed", range(3))
def test_alpha_volume_of_torus_is_accurate_and_invariant(seed):
    torus = trimesh.creation.torus(0.04, 0.015, 96, 48)
    points, _ = sample_surface(Mesh.from_uniform_colour(torus.vertices, torus.faces), 4000, np.random.default_rng(seed))

    volume_m3 = compute_alpha_volume_m3(points)

    assert volume_m3 == pytest.approx(2 * np.pi**2 * 0.04 * 0.015**2, rel=0.03)
    assert volume_m3 < ConvexHull(points).volume
    assert compute_alpha_volume_m3(points[::-1] + 100) == pytest.approx(volume_m3, rel=1e-6)
    assert compute_alpha_volume_m3(points * 1000) == pytest.approx(volume_m3 * 1e9, rel=1e-6)


def test_alpha_volume_of_coplanar_points_is_zero():
    assert compute_alpha_volume_m3(np.random.default_rng(0).random((100, 3)) * [1, 1, 0]) == 0


def test_narrow_band_has_requested_extent_and_does_not_wrap():
    seed_mask, expected_band = np.zeros((2, 8, 8, 8), bool)
    seed_mask[0, 4, 7] = True
    expected_band[0:3, 3:7, 6:8] = True

    np.testing.assert_array_equal(compute_narrow_band(seed_mask, before=1, after=2), expected_band)
    assert seed_mask.sum() == 1
