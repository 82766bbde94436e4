"""Rendered depth and masks, and the distribution of the cameras."""

import numpy as np
import pytest
import trimesh
from pydantic import ValidationError

from foodscan.errors import GeometryError
from foodscan.geometry.mesh import PLATE_LABEL, Meal
from foodscan.rendering.options import RenderOptions
from support.analytic_meals import (
    LIGHT_GREY,
    assemble_meal,
    compute_ball_sdf_m,
    compute_slab_sdf_m,
    make_ball,
    make_ball_on_slab,
    make_labelled_mesh,
    make_slab,
    render_small_views,
)


def compute_elevation_deg(camera):
    return np.degrees(np.arcsin(min(-camera.world_to_camera[2, 2], 1)))


@pytest.mark.parametrize("framing", ["dish", "fixed", "crop"])
def test_depth_back_projects_onto_labelled_surface(framing):
    for view in render_small_views(
        make_ball_on_slab(), views=6, rgb=False, framing=framing, roll_deg=180, shift_m=0.05
    ):
        points = view.camera.back_project(view.depth_m)
        assert np.abs(points[(view.mask == 0) & (view.depth_m > 0), 2]).max() < 1e-5
        assert np.abs(compute_slab_sdf_m(points[view.mask == 1])).max() < 1e-5
        # The ball's faces lie up to 0.04 mm inside the exact sphere.
        assert np.abs(compute_ball_sdf_m(points[view.mask == 2])).max() < 5e-5


def test_depth_is_zero_above_horizon_and_fits_16_bits():
    (view,) = render_small_views(make_ball_on_slab(), views=1, elevation_deg=(5, 5), field_of_view_deg=(90, 90))
    assert (view.depth_m[0] == 0).all()
    assert 1 < view.depth_m.max() <= 6.5535
    assert view.rgb[0].std(axis=0).max() < 1


@pytest.mark.parametrize("framing", ["dish", "crop"])
def test_every_view_contains_entire_dish(framing):
    meal = make_ball_on_slab()
    extreme_ranges = {"elevation_deg": (5, 90), "field_of_view_deg": (10, 120), "fill": (0.6, 1), "roll_deg": 180}
    for view in render_small_views(meal, views=100, rgb=False, framing=framing, **extreme_ranges):
        pixels = view.camera.project(meal.dish.vertices)
        assert (pixels > -0.51).all()
        assert (pixels < [79.51, 63.51]).all()


def test_cameras_cover_point2volume_parameter_ranges():
    meal = make_ball_on_slab()
    views = render_small_views(meal, views=20, rgb=False, framing="crop", elevation_deg=(55, 75), roll_deg=0)
    poses = np.array([view.camera.camera_to_world for view in views])
    assert 0.7 <= poses[:, 2, 3].min() < poses[:, 2, 3].max() <= 0.9
    elevations_deg = [compute_elevation_deg(view.camera) for view in views]
    assert 55 <= min(elevations_deg) < 58
    assert 72 < max(elevations_deg) <= 75
    azimuths_rad = np.arctan2(poses[:, 1, 2], poses[:, 0, 2])
    assert np.histogram(azimuths_rad, 4, (-np.pi, np.pi))[0].min() >= 4
    assert np.abs(poses[:, 2, 0]).max() < 1e-9


def test_top_down_cameras_differ_in_azimuth():
    first, second = render_small_views(make_ball_on_slab(), rgb=False, elevation_deg=(90, 90), roll_deg=0)
    assert compute_elevation_deg(first.camera) == pytest.approx(90)
    assert not np.allclose(first.camera.world_to_camera[0, :3], second.camera.world_to_camera[0, :3], atol=0.01)


def test_camera_is_raised_when_bowl_occludes_food():
    wall = make_labelled_mesh(trimesh.creation.annulus(0.05, 0.055, 0.1), [0, 0, 0.05], LIGHT_GREY, PLATE_LABEL)
    meal = assemble_meal(wall, make_ball([0, 0, 0.02], 0.02))
    views = render_small_views(meal, views=10, rgb=False, elevation_deg=(10, 85))
    assert all((view.mask == 2).any() for view in views)


def test_dish_without_plate_or_food_mesh_is_rendered():
    views = render_small_views(Meal(make_slab(), None, None), rgb=False)
    assert all(set(np.unique(view.mask)) == {0, 1} for view in views)


def test_camera_height_below_dish_is_rejected():
    tall_food = make_ball([0, 0, 0.1], 0.1)
    with pytest.raises(GeometryError, match="camera_height_m"):
        render_small_views(Meal(tall_food, None, tall_food), framing="fixed", camera_height_m=(0.1, 0.5))


@pytest.mark.parametrize("options", [{"elevation_deg": (80, 30)}, {"views": 0}, {"width": 10**5}, {"fill": (0, 1)}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValidationError):
        RenderOptions(**options)
