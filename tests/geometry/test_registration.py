"""Point-to-plane ICP, on surfaces with known transforms."""

import numpy as np
import pytest

from foodscan.geometry.arrays import UP, compute_dot_products, normalise_vectors
from foodscan.geometry.registration import (
    MIN_INLIER_COUNT,
    ROTATION_SCALE_M,
    Correspondences,
    compute_rigid_jacobian,
    find_correspondences,
    register_point_to_plane,
    run_icp,
)
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points

TUKEY_SCALES_M = (0.008, 0.006, 0.004, 0.002, 0.001, 0.001, 0.001, 0.001)
EXPECTED_TRANSFORM = make_translation([0.002, -0.0015, 0.002]) @ make_rotation([0.015, -0.02, 0.025])


def make_surfels(points, normals):
    points = np.array(points, float)
    normals = normalise_vectors(np.broadcast_to(normals, points.shape).astype(float))
    return Surfels(points, normals, np.full(len(points), 1e-6), np.zeros(points.shape, np.uint8))


def make_grid(half_width_m=0.06, count=61):
    axis_m = np.linspace(-half_width_m, half_width_m, count)
    return [coordinates.ravel() for coordinates in np.meshgrid(axis_m, axis_m)]


def make_plane(height_m=0.0):
    x, y = make_grid()
    return make_surfels(np.column_stack([x, y, np.full_like(x, height_m)]), UP)


def make_sinusoidal_surface():
    """Return the surface z = 0.01 (sin 50x + cos 70y), which constrains all six degrees of freedom."""
    x, y = make_grid()
    points = np.column_stack([x, y, 0.01 * (np.sin(50 * x) + np.cos(70 * y))])
    return make_surfels(points, np.column_stack([-0.5 * np.cos(50 * x), 0.7 * np.sin(70 * y), np.ones_like(x)]))


def search_ground_plane(source, _tukey_scale_m):
    """Pair every surfel with the plane z = 0, as a search in a height map does."""
    normals = np.tile(UP, (len(source), 1))
    return Correspondences(np.arange(len(source)), source.points, normals, source.points[:, 2], source.areas_m2)


def test_tukey_weights_match_closed_form():
    residuals_m = np.array([0, 0.001, -0.001, 0.002, 0.005])
    correspondences = Correspondences(np.arange(5), np.zeros((5, 3)), np.zeros((5, 3)), residuals_m, np.full(5, 2.0))

    assert correspondences.compute_tukey_weights(0.002) == pytest.approx([2, 1.125, 1.125, 0, 0])


def test_jacobian_matches_finite_differences():
    surfels, step_m = make_sinusoidal_surface(), 1e-7

    jacobian = compute_rigid_jacobian(surfels.points, surfels.normals)

    for column, twist in zip(jacobian.T, step_m * np.eye(6), strict=True):
        transform = make_translation(twist[3:]) @ make_rotation(twist[:3] / ROTATION_SCALE_M)
        displacements_m = transform_points(transform, surfels.points) - surfels.points
        assert column == pytest.approx(compute_dot_products(displacements_m, surfels.normals) / step_m, abs=1e-5)


def test_correspondences_exclude_distant_opposed_and_out_of_bounds_points():
    above, below, too_distant, out_of_bounds = [0, 0, 0.001], [0.01, 0, -0.0005], [0, 0, 0.003], [0.065, 0, 0]
    source = make_surfels([above, too_distant, above, out_of_bounds, below], [UP, UP, -UP, UP, UP])

    correspondences = find_correspondences(source, make_plane(), max_distance_m=0.002)

    assert correspondences.source_indices.tolist() == [0, 4]
    assert correspondences.residuals_m == pytest.approx([0.001, -0.0005])


def test_registration_recovers_known_transform():
    target = make_sinusoidal_surface()
    source = target.apply_transform(np.linalg.inv(EXPECTED_TRANSFORM))

    transform = register_point_to_plane(source, target, np.eye(4), TUKEY_SCALES_M)

    np.testing.assert_allclose(transform, EXPECTED_TRANSFORM, atol=1e-7)


def test_registration_ignores_outliers_beyond_tukey_scale():
    target = make_sinusoidal_surface()
    is_outlier = np.hypot(*target.points[:, :2].T) < 0.035
    source = make_surfels(target.points + np.outer(is_outlier, [0, 0, 0.005]), target.normals)
    source = source.apply_transform(np.linalg.inv(EXPECTED_TRANSFORM))

    transform = register_point_to_plane(source, target, np.eye(4), TUKEY_SCALES_M)

    assert is_outlier.mean() > 0.25
    np.testing.assert_allclose(transform, EXPECTED_TRANSFORM, atol=1e-6)


def test_registration_preserves_unobservable_degrees_of_freedom():
    # A plane constrains neither translation within it nor rotation about its normal.
    initial_transform = make_translation([0.001, 0.002, 0]) @ make_rotation([0, 0, 0.3])

    transform = register_point_to_plane(make_plane(0.002), make_plane(), initial_transform, TUKEY_SCALES_M)

    np.testing.assert_allclose(transform, make_translation([0, 0, -0.002]) @ initial_transform, atol=1e-7)


def test_registration_returns_initial_transform_for_too_few_inliers():
    source = make_plane(0.001)[np.arange(MIN_INLIER_COUNT - 1)]

    np.testing.assert_array_equal(register_point_to_plane(source, make_plane(), np.eye(4), TUKEY_SCALES_M), np.eye(4))


def test_icp_converges_with_custom_correspondence_search():
    source = make_plane(0.002).apply_transform(make_rotation([0.02, -0.01, 0]))

    transform = run_icp(source, search_ground_plane, np.eye(4), TUKEY_SCALES_M)

    assert np.abs(transform_points(transform, source.points)[:, 2]).max() < 1e-9


def test_pose_prior_yields_weighted_mean_of_data_and_initial_transform():
    # The residual weights sum to 1, so a prior of weight 3 permits a quarter of the 2 mm correction.
    transform = run_icp(make_plane(0.002), search_ground_plane, np.eye(4), [0.008] * 4, pose_prior=3 * np.eye(6))

    np.testing.assert_allclose(transform, make_translation([0, 0, -0.0005]), atol=1e-12)
