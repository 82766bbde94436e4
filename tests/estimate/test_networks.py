"""Network inference in an estimate, with stubs whose outputs are exact."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh

from foodscan.diagnostics.estimate import EstimateReason
from foodscan.estimate.food_volumes import FoodLabels, measure_observation
from foodscan.estimate.frame_observation import observe_frame
from foodscan.estimate.networks import Networks
from foodscan.learn.options import NetworkName
from support.analytic_meshes import make_plate
from support.rgbd_frames import place_solid, render_frame


def decode_sphere_on_disc(_encoding, points):
    """Return the (dish, plate) logits of a disc of diameter 0.8, with a sphere of radius 0.2 above it."""
    disc = torch.minimum(0.4 - points[..., :2].norm(dim=2), 0.03 - (points[..., 2] + 0.4).abs())
    return torch.stack([torch.maximum(disc, 0.2 - points.norm(dim=2)), disc], dim=2)


@pytest.mark.parametrize("plate_width_m", [0.12, 0.24])
def test_photo_is_scaled_by_plate_width(plate_width_m):
    options = SimpleNamespace(image_px=32, threshold=0.5)
    model = SimpleNamespace(options=options, encoder=len, decode_logits=decode_sphere_on_disc)
    result = Networks({NetworkName.HUNGRY: model}, {}).measure_photo(np.zeros((48, 64, 3), np.uint8), plate_width_m)
    assert result.volume_cm3 == pytest.approx(4 / 3 * np.pi * (100 * plate_width_m / 4) ** 3, rel=0.02)
    (diagnostic,) = result.diagnostics
    assert diagnostic.code is EstimateReason.PHOTO_ONLY_ESTIMATE
    assert diagnostic.requires_review


def test_labels_separate_touching_foods():
    (wide, wide_cm3), (narrow, narrow_cm3) = (
        place_solid(trimesh.creation.box((40, width_mm, 15)), y=y) for width_mm, y in ((40, 10), (20, -20))
    )
    narrow.colours[:] = 30, 160, 30
    observation = observe_frame(render_frame(make_plate(), wide, narrow))
    assert len(measure_observation(observation)[0].pieces) == 1
    food_labels = FoodLabels(1 + (observation.colour[..., 0] == 30), [None, "steak", "spinach"])
    pieces = measure_observation(observation, food_labels=food_labels)[0].pieces
    assert [piece.name for piece in pieces] == ["steak", "spinach"]
    assert [piece.volume_cm3 for piece in pieces] == pytest.approx([wide_cm3, narrow_cm3], rel=0.08)
