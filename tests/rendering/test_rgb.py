"""RGB rendering: baked irradiance against closed-form values, backgrounds and determinism."""

import cv2
import numpy as np
import pytest
from PIL import Image

from foodscan.errors import UsageError
from foodscan.geometry.arrays import normalise_vectors
from foodscan.geometry.mesh import Meal, Mesh
from foodscan.geometry.srgb import to_linear, to_srgb
from foodscan.rendering.backgrounds import list_background_photos
from foodscan.rendering.light_baking import LightBaker
from foodscan.rendering.lighting import SHADOW_MAP_PX, Light, ShadowMapArea
from foodscan.rendering.quality import FAST_BUDGET, FINE_BUDGET
from foodscan.rendering.surface import ShadingSurface
from support.analytic_meals import BALL_CENTRE, make_ball, make_ball_on_slab, make_slab, render_small_views

FIXED_LIGHTING = {"light_variation": 0, "exposure_stops": 0}


def erode_mask(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0


def bake_black_ball_shadow(centre, radius_m, light, budget):
    """Return the red channel of the shadow map, its area, and the offsets of its texel centres along one axis."""
    ball = make_ball(centre, radius_m)
    black_ball = Mesh.from_uniform_colour(ball.vertices, ball.faces, (0, 0, 0))
    area = ShadowMapArea.from_dish(black_ball)
    shadow_map = LightBaker(ShadingSurface.from_mesh(black_ball, budget, 1), light, area).bake_table()
    offsets_m = ((np.arange(SHADOW_MAP_PX) + 0.5) / SHADOW_MAP_PX - 0.5) * area.side_m
    return shadow_map.interpolate_for_table(np.full(3, 0.3))[..., 0], area, offsets_m


@pytest.mark.parametrize("renderer", ["raycast", "cycles"])
def test_red_ball_renders_red_on_white_background(renderer):
    for view in render_small_views(make_ball_on_slab(), renderer=renderer, backgrounds="white"):
        red, green, blue = view.rgb[erode_mask(view.mask == 2)].mean(axis=0)
        assert red > 120 > 3 * max(green, blue)
        assert (view.rgb[erode_mask(view.mask == 0)] == 255).mean() > 0.999


def test_views_depend_on_seed_but_not_on_thread_count_or_earlier_calls():
    views = render_small_views(make_ball_on_slab())
    reseeded_views = render_small_views(make_ball_on_slab(), seed=1)
    threaded_views = render_small_views(make_ball_on_slab(), thread_count=2)
    for view, threaded_view in zip(views, threaded_views, strict=True):
        assert (view.rgb == threaded_view.rgb).all()
        assert (view.depth_m == threaded_view.depth_m).all()
    assert (views[0].rgb != reseeded_views[0].rgb).mean() > 0.5


def test_sky_occlusion_matches_sphere_view_factor():
    height_m, radius_m = 0.05, 0.03
    sky_only = Light(np.ones(3), np.zeros(3), np.array([0, 0, 1.0]), 0.1)
    irradiance, _, offsets_m = bake_black_ball_shadow(np.array([0, 0, height_m]), radius_m, sky_only, FAST_BUDGET)
    distances_m = np.sqrt(offsets_m**2 + offsets_m[:, None] ** 2 + height_m**2)
    expected = 1 - radius_m**2 * height_m / distances_m**3
    assert np.sqrt(np.mean((irradiance - expected) ** 2)) < 0.01


def test_penumbra_matches_cosine_weighted_lamp_visibility():
    centre, radius_m, lamp_direction = np.array([0, 0, 0.04]), 0.03, np.array([0.6, 0, 0.8])
    lamp_only = Light(np.zeros(3), np.ones(3), lamp_direction, 0.35)
    irradiance, area, offsets_m = bake_black_ball_shadow(centre, radius_m, lamp_only, FINE_BUDGET)
    rays = normalise_vectors(np.random.default_rng(0).normal(size=(1_000_000, 3)))
    rays = rays[rays @ lamp_direction > np.cos(lamp_only.lamp_radius_rad)]
    middle_row = SHADOW_MAP_PX // 2
    texel_to_ball = centre - area.centre - np.outer(offsets_m, [1, 0, 0]) - [0, offsets_m[middle_row], 0]
    is_unoccluded = texel_to_ball @ rays.T < np.sqrt((texel_to_ball**2).sum(axis=1, keepdims=True) - radius_m**2)
    expected = is_unoccluded @ rays[:, 2] / (rays @ lamp_direction).sum()
    assert np.sqrt(np.mean((irradiance[middle_row] - expected) ** 2)) < 0.01


def test_subdivision_preserves_volume():
    subdivided_mesh = ShadingSurface.from_mesh(make_slab(), FAST_BUDGET, 1).ray_caster.mesh
    assert len(subdivided_mesh.faces) > 10_000
    assert subdivided_mesh.volume_m3 == pytest.approx(make_slab().volume_m3, rel=1e-4)


def test_background_photo_has_metric_scale_and_receives_shadow(tmp_path):
    stripes = np.zeros((256, 256, 3), np.uint8)
    stripes[..., 1] = 180
    stripes[..., 0] = np.where((np.arange(256) + 32) // 64 % 2, 200, 0)
    Image.fromarray(stripes).save(tmp_path / "cloth.PNG")
    food = make_ball([0, 0, BALL_CENTRE[2]])
    options = {"backgrounds": str(tmp_path), "photo_size_m": 0.2, "fill": (0.25, 0.25), "width": 160, "height": 160}

    views = render_small_views(
        Meal(food, None, food), same_scene=True, elevation_deg=(50, 70), **options, **FIXED_LIGHTING
    )

    points = np.concatenate([view.camera.back_project(view.depth_m)[erode_mask(view.mask == 0), :2] for view in views])
    colours = np.concatenate([view.rgb[erode_mask(view.mask == 0)] for view in views])
    # Back-projected from both cameras, the stripes must form one plane wave with a period of 0.1 m.
    angles_rad = np.radians(np.arange(180))
    projections_m = points[::7] @ np.array([np.cos(angles_rad), np.sin(angles_rad)])
    stripe_signs = np.where(colours[::7, 0] > 100, 1, -1)
    assert np.abs(stripe_signs @ np.exp(2j * np.pi * projections_m / 0.1)).max() / len(stripe_signs) > 0.55
    radii_m = np.linalg.norm(points, axis=1)
    assert np.median(colours[radii_m > 0.12, 1]) == pytest.approx(180, abs=2)
    assert colours[radii_m < 0.04, 1].mean() < 165


def test_table_is_sampled_for_each_view():
    views = render_small_views(make_ball_on_slab(), views=12)
    table_colours = {tuple(view.rgb[view.mask == 0].mean(axis=0) // 16) for view in views}
    assert len(table_colours) >= 9


def test_backgrounds_skip_hidden_files_and_reject_invalid_input(tmp_path):
    (tmp_path / "._wood.jpg").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("oak")
    with pytest.raises(UsageError, match="no photo"):
        list_background_photos(tmp_path)
    with pytest.raises(UsageError, match="not a directory"):
        list_background_photos(tmp_path / "missing")
    (tmp_path / "Wood.JPG").write_bytes(b"truncated")
    assert list_background_photos(tmp_path) == [tmp_path / "Wood.JPG"]
    with pytest.raises(UsageError, match=r"Wood\.JPG cannot be read"):
        render_small_views(make_ball_on_slab(), backgrounds=str(tmp_path))


def test_srgb_round_trip_is_lossless():
    levels = np.arange(256, dtype=np.uint8)
    assert (to_srgb(to_linear(levels)) == levels).all()
    assert to_linear(levels)[128] == pytest.approx(0.2159, abs=1e-4)
