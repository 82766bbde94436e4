"""Ray casting and containment, on boxes and spheres."""

import numpy as np
import pytest
import trimesh

from foodscan.geometry.arrays import DOWN, compute_norms
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import MIN_RAYS_PER_THREAD, RayCaster

UNIT_BOX = np.array([[0.0, 0, 0], [1, 1, 1]])


def make_box(bounds):
    box = trimesh.creation.box(bounds=bounds)
    return Mesh.from_uniform_colour(np.array(box.vertices), np.array(box.faces))


def make_sphere(radius, *, is_cavity=False):
    sphere = trimesh.creation.icosphere(4, radius)
    return Mesh.from_uniform_colour(np.array(sphere.vertices), np.array(sphere.faces)[:, :: -1 if is_cavity else 1])


def test_hits_keep_the_shape_of_the_rays_and_locate_the_intersections():
    box = make_box(UNIT_BOX)
    origins = np.array([[[0.2, 0.7, 3], [1.5, 0.5, 3]], [[0.9, 0.1, 2], [0.5, 0.4, -1]]])

    hits = RayCaster(box).cast_rays(origins, 2 * DOWN)

    np.testing.assert_allclose(hits.distances, [[1, np.inf], [0.5, np.inf]], atol=1e-6)
    assert hits.face_indices[:, 1].tolist() == [-1, -1]
    corners = box.vertices[box.faces[hits.face_indices[:, 0]]]
    intersections = np.einsum("nc,ncd->nd", hits.barycentric_weights[:, 0], corners)
    np.testing.assert_allclose(intersections, [[0.2, 0.7, 1], [0.9, 0.1, 1]], atol=1e-6)
    assert RayCaster(box).test_occlusion(origins, DOWN).tolist() == [[True, False], [True, False]]


def test_thread_count_does_not_affect_the_hits():
    origins, directions = np.random.default_rng(0).normal(size=(2, 3 * MIN_RAYS_PER_THREAD + 1, 3))
    serial, parallel = (RayCaster(make_sphere(1), thread_count) for thread_count in (1, 3))

    expected_hits, hits = serial.cast_rays(origins, directions), parallel.cast_rays(origins, directions)

    np.testing.assert_array_equal(hits.face_indices, expected_hits.face_indices)
    np.testing.assert_array_equal(hits.distances, expected_hits.distances)
    np.testing.assert_array_equal(parallel.test_occlusion(origins, directions), expected_hits.face_indices >= 0)


@pytest.mark.parametrize("offset", [(0.3, 0.2, 0.5), (0, 0, 1), (0.1, 0, 1.2)], ids=["overlap", "touch", "apart"])
def test_containment_is_the_union_of_two_solids(offset):
    boxes = [UNIT_BOX, UNIT_BOX + offset]
    points = np.random.default_rng(0).uniform(-0.2, 2.4, (20_000, 3))

    is_inside = RayCaster(concatenate_meshes([make_box(bounds) for bounds in boxes])).test_containment(points)

    expected = np.any([((points > low) & (points < high)).all(axis=1) for low, high in boxes], axis=0)
    np.testing.assert_array_equal(is_inside, expected)


@pytest.mark.parametrize("scale", [0.001, 1000.0])
def test_containment_excludes_a_cavity_at_any_scale(scale):
    shell = concatenate_meshes([make_sphere(scale), make_sphere(0.9 * scale, is_cavity=True)])
    points = np.random.default_rng(0).uniform(-scale, scale, (20_000, 3))
    # The faces lie up to 0.2 % inside their sphere.
    wall_distances = np.abs(compute_norms(points) / scale - 0.95)
    is_decisive = np.abs(wall_distances - 0.05) > 0.002

    is_inside = RayCaster(shell).test_containment(points)

    np.testing.assert_array_equal(is_inside[is_decisive], wall_distances[is_decisive] < 0.05)


def test_containment_of_points_outside_the_bounds():
    assert not RayCaster(make_box(UNIT_BOX)).test_containment(np.full((3, 3), 2.0)).any()
