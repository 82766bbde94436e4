"""The gallery's thumbnails. They are ray-cast from the meshes, so they do not depend on the `render` stage."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from foodscan.geometry.arrays import compute_dot_products, normalise_vectors
from foodscan.geometry.camera import make_look_at_transform
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import transform_points

WIDTH_PX, HEIGHT_PX = 288, 216
CAMERA_CENTRE = np.array([0.0, -1.0, 0.84])
# The fraction of the image's width or height that the meshes span.
FILL_FRACTION = 0.86
# Both directions are in the camera's frame. The light is above and slightly to the left.
OPTICAL_AXIS = np.array([0.0, 0.0, 1.0])
LIGHT_DIRECTION = normalise_vectors(np.array([-0.35, -0.65, -0.7]))
AMBIENT_WEIGHT, DIFFUSE_WEIGHT = 0.45, 0.55
BACKGROUND_COLOUR, SHADOW_COLOUR = (203, 211, 216), (160, 170, 178)
SHADOW_OFFSET_PX = SHADOW_BLUR_PX = 5


def render_thumbnail(meshes: Sequence[Mesh]) -> bytes:
    """Return a JPEG of `meshes` in an orthographic projection from the front and above, with Gouraud shading."""
    mesh = concatenate_meshes(meshes)
    world_to_camera = make_look_at_transform(CAMERA_CENTRE, np.zeros(3))
    mesh = Mesh(transform_points(world_to_camera, mesh.vertices), mesh.faces, mesh.colours)

    min_corner, max_corner = mesh.bounds
    pixel_m = max((max_corner - min_corner)[:2] / (WIDTH_PX, HEIGHT_PX)) / FILL_FRACTION
    rows, columns = np.indices((HEIGHT_PX, WIDTH_PX)).reshape(2, -1)
    centred_pixels = np.column_stack([columns - WIDTH_PX / 2, rows - HEIGHT_PX / 2])
    image_plane_points = centred_pixels * pixel_m + (min_corner + max_corner)[:2] / 2
    ray_origins = np.column_stack([image_plane_points, np.full(len(rows), min_corner[2] - 0.01)])
    hits = RayCaster(mesh).cast_rays(ray_origins, OPTICAL_AXIS)

    shading = AMBIENT_WEIGHT + DIFFUSE_WEIGHT * np.abs(compute_dot_products(mesh.vertex_normals, LIGHT_DIRECTION))
    vertex_colours = (mesh.colours * shading[:, None]).astype(np.float32)
    hit_indices = np.flatnonzero(hits.face_indices >= 0)
    corner_colours = vertex_colours[mesh.faces[hits.face_indices[hit_indices]]]
    rgba = np.zeros((len(rows), 4), np.uint8)
    rgba[hit_indices, :3] = np.einsum("nc,ncd->nd", hits.barycentric_weights[hit_indices], corner_colours)
    rgba[hit_indices, 3] = 255

    buffer = io.BytesIO()
    _composite_with_shadow(Image.fromarray(rgba.reshape(HEIGHT_PX, WIDTH_PX, 4))).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def _composite_with_shadow(foreground: Image.Image) -> Image.Image:
    image = Image.new("RGB", foreground.size, BACKGROUND_COLOUR)
    alpha = foreground.getchannel("A")
    image.paste(SHADOW_COLOUR, (0, SHADOW_OFFSET_PX), alpha.filter(ImageFilter.BoxBlur(SHADOW_BLUR_PX)))
    image.paste(foreground, mask=alpha)
    return image.filter(ImageFilter.SMOOTH)
