"""Plane fits, on noisy planes with known poses."""

import numpy as np
import pytest

from foodscan.geometry.arrays import UP
from foodscan.geometry.planes import Plane, find_plane_ransac, refine_plane
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points

NOISE_M = 0.0005
POSE = make_translation([0.1, -0.2, 0.4]) @ make_rotation([0.5, -0.3, 0.2])


def sample_plane(point_count, height_m=0.0, noise_m=NOISE_M):
    rng = np.random.default_rng(point_count)
    return np.column_stack([rng.uniform(-0.2, 0.2, (point_count, 2)), rng.normal(height_m, noise_m, point_count)])


def test_ransac_and_refinement_recover_pose_and_noise_despite_outliers():
    outliers = np.random.default_rng(0).uniform([-0.1, -0.1, 0.005], [0.1, 0.1, 0.1], (1500, 3))
    points = transform_points(POSE, np.vstack([sample_plane(2000), outliers]))

    plane = find_plane_ransac(points, np.ones(3500), np.random.default_rng(1), hypothesis_count=100, threshold_m=0.003)
    plane = refine_plane(plane, points)

    exact_points = transform_points(POSE, sample_plane(100, noise_m=0))
    assert np.abs(transform_points(plane.to_plane, exact_points)[:, 2]).max() < NOISE_M / 5
    assert plane.noise_m == pytest.approx(NOISE_M, rel=0.1)
    assert not plane.find_inliers(points)[2000:].any()


def test_refinement_ignores_points_that_face_away():
    points = np.vstack([sample_plane(500), sample_plane(1000, height_m=-0.002)])
    normals = np.repeat([UP, -UP], [500, 1000], axis=0)

    plane = refine_plane(Plane(np.zeros(3), UP, 0.005), points, normals=normals)

    assert plane.origin[2] == pytest.approx(0, abs=NOISE_M / 5)
    assert plane.normal == pytest.approx(UP, abs=1e-3)


@pytest.mark.parametrize(("noise_m", "expected_tolerance_m"), [(0.0, 0.001), (0.003, 0.002)])
def test_tolerance_stays_within_bounds(noise_m, expected_tolerance_m):
    points = sample_plane(500, noise_m=noise_m)

    plane = refine_plane(Plane(np.zeros(3), UP, 0.005), points, min_tolerance_m=0.001, max_tolerance_m=0.002)

    assert plane.tolerance_m == expected_tolerance_m


def test_plane_without_inliers_is_unchanged():
    plane = Plane(np.zeros(3), UP, 0.001)

    assert refine_plane(plane, sample_plane(100, height_m=0.05)) is plane
