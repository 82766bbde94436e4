"""Builds observations by ray casting a mesh: a full scan, a single view saved as a mesh, or a fused clip."""

from dataclasses import replace

import numpy as np

from foodscan.estimate.frame_observation import observe_frame
from foodscan.estimate.observation import MIN_NOISE_M, DepthObservation
from foodscan.geometry.arrays import UP, FloatArray, UInt8Array, compute_dot_products, compute_norms
from foodscan.geometry.camera import Camera, make_look_at_transform, make_pinhole_camera
from foodscan.geometry.image_ops import label_components
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.geometry.surfels import Surfels

# The virtual camera above a full scan.
MIN_CAMERA_DISTANCE_M = 0.6
PIXEL_SIZE_M = 0.0008
MAX_IMAGE_SIDE_PX = 800
IMAGE_MARGIN_M = 0.02
# Its field of view covers that of any RealSense.
WIDE_ANGLE_CAMERA = make_pinhole_camera(960, 960, 615, 615, 479.5, 479.5)
DEPTH_UNIT_M = 1e-4
# The fused depth replaces a frame's depth where the two differ by less than this.
MAX_FUSED_DEPTH_DIFFERENCE_M = 0.002


def observe_from_above(upright_mesh: Mesh, *, is_table_observed: bool) -> DepthObservation:
    """Return the top view of a full scan, with its occluded sides as `extra_surfels`.

    Args:
        upright_mesh: The scan without its table, with Z up, standing on z = 0.
        is_table_observed: Whether z = 0 is a measured table plane rather than the scan's lowest point.
    """
    centre = upright_mesh.bounds.mean(axis=0)
    radius_m = float(compute_norms(np.ptp(upright_mesh.bounds, axis=0))) / 2 + IMAGE_MARGIN_M
    distance_m = max(MIN_CAMERA_DISTANCE_M, 3 * radius_m)
    side_px = min(round(2 * radius_m / PIXEL_SIZE_M), MAX_IMAGE_SIDE_PX)
    focal_px = side_px / 2 * distance_m / radius_m
    camera_centre = centre + distance_m * UP
    camera = replace(
        make_pinhole_camera(side_px, side_px, focal_px, focal_px, side_px / 2, side_px / 2),
        world_to_camera=make_look_at_transform(camera_centre, centre),
    )
    ray_caster = RayCaster(upright_mesh)
    depth_m, colour = _render_depth_and_colour(upright_mesh, ray_caster, camera)
    # Restore the table, which was removed around the meal. Empty regions inside the meal are holes in the scan.
    empty_labels = label_components(depth_m == 0)
    depth_m[empty_labels == empty_labels[0, 0]] = camera_centre[2]
    extra_surfels = _find_occluded_surfels(upright_mesh, ray_caster, camera_centre)
    return DepthObservation(
        camera, depth_m, colour, MIN_NOISE_M, extra_surfels, covers_all_sides=True, is_table_observed=is_table_observed
    )


def observe_single_view_mesh(mesh: Mesh) -> DepthObservation:
    """Return the observation of the depth frame that `mesh` was triangulated from, with the camera at its origin."""
    world_to_camera = make_look_at_transform(np.zeros(3), np.median(mesh.vertices, axis=0))
    camera = replace(WIDE_ANGLE_CAMERA, world_to_camera=world_to_camera)
    # The colour is discarded: it is missing wherever the depth is, so it cannot refine a silhouette.
    depth_m, _ = _render_depth_and_colour(mesh, RayCaster(mesh), camera)
    depth = np.rint(depth_m / DEPTH_UNIT_M).clip(0, np.iinfo(np.uint16).max).astype(np.uint16)
    return observe_frame(RGBDFrame(depth, DEPTH_UNIT_M, WIDE_ANGLE_CAMERA))


def observe_clip(frame: RGBDFrame, fused_mesh: Mesh) -> DepthObservation:
    """Return the observation of one frame of a clip, denoised and extended by the fused mesh.

    Fusion erodes silhouettes, so those come from `frame` alone.

    Args:
        frame: The reference frame.
        fused_mesh: The fusion of all frames, in the camera coordinates of `frame`.
    """
    observation = observe_frame(frame)
    mesh = fused_mesh.apply_transform(observation.camera.camera_to_world)
    ray_caster = RayCaster(mesh)
    fused_depth_m, _ = _render_depth_and_colour(mesh, ray_caster, observation.camera)
    is_consistent = np.abs(fused_depth_m - observation.raw_depth_m) < MAX_FUSED_DEPTH_DIFFERENCE_M
    return replace(
        observation,
        raw_depth_m=np.where(is_consistent, fused_depth_m, observation.raw_depth_m),
        extra_surfels=_find_occluded_surfels(mesh, ray_caster, observation.camera_centre),
    )


def _render_depth_and_colour(mesh: Mesh, ray_caster: RayCaster, camera: Camera) -> tuple[FloatArray, UInt8Array]:
    """Return the depth and colour images of the front faces of `mesh`, with 0 elsewhere."""
    rays = camera.compute_pixel_rays().reshape(-1, 3) @ camera.world_to_camera[:3, :3]
    hits = ray_caster.cast_rays(camera.camera_to_world[:3, 3], rays)
    is_front_face = (hits.face_indices >= 0) & (compute_dot_products(mesh.area_vectors[hits.face_indices], rays) < 0)
    corner_colours = mesh.colours[mesh.faces[hits.face_indices]]
    colour = np.einsum("nc,ncd->nd", hits.barycentric_weights, corner_colours) * is_front_face[:, None]
    depth_m = np.where(is_front_face, hits.distances, 0)
    image_shape = (camera.height, camera.width)
    return depth_m.reshape(image_shape).astype(np.float32), colour.reshape(*image_shape, 3).astype(np.uint8)


def _find_occluded_surfels(mesh: Mesh, ray_caster: RayCaster, camera_centre: FloatArray) -> Surfels | None:
    surfels = Surfels.from_mesh(mesh)
    ray_origins = surfels.points + surfels.normals * PIXEL_SIZE_M
    is_occluded = ray_caster.test_occlusion(ray_origins, camera_centre - surfels.points)
    return surfels[is_occluded] if is_occluded.any() else None
