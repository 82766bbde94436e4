"""Losses, normalisation transforms and isosurface extraction, against closed-form results."""

import numpy as np
import pytest
import torch

from foodscan.geometry.camera import Camera, make_look_at_transform
from foodscan.geometry.topology import find_boundary_vertices
from foodscan.geometry.transforms import make_rotation, make_scaling, make_translation, transform_points
from foodscan.learn.mesh_extraction import evaluate_multiresolution_grids, extract_mesh
from foodscan.learn.models.chamfer import compute_chamfer_distance, find_nearest_by_brute_force, find_nearest_by_kd_tree
from foodscan.learn.models.hungry_networks import HungryNetworks
from foodscan.learn.models.point2volume import CompletionNetwork
from foodscan.learn.normalisation import make_principal_axes_transform, make_upright_cloud_transform
from foodscan.learn.options import AutoencoderOptions, Point2VolumeOptions
from foodscan.learn.registry import get_network_spec


def create_random_clouds():
    torch.manual_seed(0)
    return torch.rand(3, 200, 3, requires_grad=True), torch.rand(3, 150, 3)


def test_chamfer_distance_and_gradient_match_dense_reference():
    first, second = create_random_clouds()
    distances = (first[:, :, None] - second[:, None]).norm(dim=3)
    expected = distances.amin(dim=2).mean(dim=1) + distances.amin(dim=1).mean(dim=1)

    actual = compute_chamfer_distance(first, second)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual.sum(), first), torch.autograd.grad(expected.sum(), first))


def test_brute_force_search_matches_kd_tree():
    first, second = create_random_clouds()
    source = first.detach()
    assert torch.equal(find_nearest_by_brute_force(source, second), find_nearest_by_kd_tree(source, second))


def test_multiresolution_extraction_recovers_sphere_and_plate_thinner_than_coarse_grid():
    query_counts = []

    def evaluate_fields(points):
        query_counts.append(len(points))
        tilted = transform_points(make_rotation([0.1, 0, 0]), points)
        plate_values = np.minimum(0.01 - np.abs(tilted[:, 2] + 0.4), 0.45 - np.hypot(*tilted[:, :2].T))
        sphere_values = 0.3 - np.linalg.norm(points - [0.1, 0, 0], axis=1)
        return np.column_stack([sphere_values, plate_values]).astype(np.float32)

    sphere, plate = map(extract_mesh, evaluate_multiresolution_grids(evaluate_fields))

    assert sphere.volume_m3 == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=0.002)
    assert sphere.bounds.mean(axis=0) == pytest.approx([0.1, 0, 0], abs=1e-3)
    assert plate.volume_m3 == pytest.approx(np.pi * 0.45**2 * 0.02, rel=0.02)
    assert not find_boundary_vertices(plate).any()
    assert sum(query_counts) < 129**3 / 10


@pytest.mark.parametrize("seed", range(3))
def test_cloud_normalisation_is_invariant_to_planar_similarity_transforms(seed):
    rng = np.random.default_rng(seed)
    points, camera_centre = rng.random((100, 3)) * 0.05, np.array([0.2, -0.3, 0.6])
    similarity = (
        make_translation([*rng.normal(0, 1, 2), 0])
        @ make_rotation([0, 0, rng.uniform(0, 6)])
        @ make_scaling(rng.uniform(0.5, 2))
    )
    transformed_points = transform_points(similarity, points)

    def normalise_upright(points, camera_centre):
        camera = Camera(64, 64, np.eye(3), make_look_at_transform(camera_centre, points.mean(axis=0)))
        return transform_points(make_upright_cloud_transform(points, camera), points)

    def normalise_principal_axes(points):
        return transform_points(make_principal_axes_transform(points), points)

    expected = normalise_upright(points, camera_centre)
    assert normalise_upright(transformed_points, transform_points(similarity, camera_centre)) == pytest.approx(expected)
    assert normalise_principal_axes(transformed_points) == pytest.approx(normalise_principal_axes(points))


def test_volume_loss_is_zero_for_template_ellipsoid():
    model = CompletionNetwork(AutoencoderOptions())
    batch = {"complete": model.sphere[None], "volume": torch.tensor([4 / 3 * np.pi * 0.6])}
    losses = model.compute_losses(model.sphere[None], batch)
    assert (losses["chamfer"], losses["volume"] / model.options.volume_weight) == pytest.approx((0, 0), abs=0.01)


@pytest.mark.parametrize("decoder", ["fc", "unet"])
def test_completion_is_permutation_invariant(decoder):
    model = CompletionNetwork(Point2VolumeOptions(decoder=decoder)).eval()
    points, _ = create_random_clouds()
    torch.testing.assert_close(model.complete(points), model.complete(points.flip(1)))


def test_consistency_loss_matches_paper_equation_3():
    model = HungryNetworks(get_network_spec("hungry").resolve_options({"width": 8, "blocks": 1}, "paper"))
    batch = {"image": torch.rand(2, 3, 32, 32), "points": torch.rand(2, 5, 3), "occupied": torch.ones(2, 5, 2)}
    for dish, plate, expected in ((0.2, 0.7, 20 * 0.5), (0.7, 0.2, 0)):
        for decoder, occupancy in ((model.dish, dish), (model.plate, plate)):
            torch.nn.init.zeros_(decoder.last.linear.weight)
            torch.nn.init.constant_(decoder.last.linear.bias, np.log(occupancy / (1 - occupancy)))
        losses = {name: loss.item() for name, loss in model(batch).items()}
        assert losses == pytest.approx({"dish": -np.log(dish), "plate": -np.log(plate), "consistency": expected})
