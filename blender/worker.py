"""Serves Cycles render requests until stdin closes. Runs under the bpy module or the `blender` executable.

A request is one line on stdin: a base64-encoded .npz file, whose `request` names a method of `Worker` and whose other
arrays are that method's arguments. The response is one line on stdout: RESPONSE_PREFIX, then a base64-encoded .npy
file. The `blender` executable has its own Python, so this file must run on Python 3.10 and may import no third-party
module except NumPy and Blender's.
"""

import base64
import io
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix, Vector

RESPONSE_PREFIX = b"foodscan:"
GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")
BOUNCE_COUNT = 3
TABLE_SIDE_M = 40.0
DIFFUSE_NODE = "diffuse"
CAMERA_ALBEDO_NODE = "camera albedo"
# Blender's camera looks along −Z with Y up; OpenCV's looks along +Z with Y down.
OPENCV_TO_BLENDER = np.diag([1.0, -1.0, -1.0, 1.0])


class Worker:
    """Holds one scene at a time: a dish on a table, under a sky and a lamp."""

    def __init__(self, temporary_directory: Path) -> None:
        self.frame_path = temporary_directory / "frame.exr"
        self.has_gpu_failed = False

    def get_version(self) -> str:
        """Return Blender's version."""
        return bpy.app.version_string

    def load_scene(
        self, sample_count: np.ndarray, use_gpu: np.ndarray, thread_count: np.ndarray, **arrays: np.ndarray
    ) -> bool:
        """Build the scene from factory settings, so that no state of an earlier dish remains.

        Args:
            sample_count: Samples per pixel.
            use_gpu: Whether to render on a GPU if one is available.
            thread_count: CPU threads.
            arrays: The arguments of `add_dish` and `add_lights`, and `table_centre`.
        """
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self.scene = bpy.context.scene
        is_gpu_enabled = bool(use_gpu) and not self.has_gpu_failed and enable_gpu()
        configure_cycles(self.scene, int(sample_count), int(thread_count), is_gpu_enabled)
        self.dish = add_dish(arrays["vertices"], arrays["faces"], arrays["normals"], arrays["colours"])
        self.table = add_table(arrays["table_centre"])
        add_lights(arrays["sky"], arrays["lamp"], arrays["direction"], float(arrays["lamp_radius_rad"]))
        self.scene.camera = add_object("camera", bpy.data.cameras.new("camera"))
        self.scene.camera.data.clip_start = 0.001
        return True

    def render_irradiance(
        self, size: np.ndarray, intrinsics: np.ndarray, camera_to_world: np.ndarray, table_colour: np.ndarray
    ) -> np.ndarray:
        """Return the (height, width, 4) premultiplied image of the irradiance on the dish.

        Args:
            size: Width and height in pixels.
            intrinsics: (3, 3) in OpenCV's convention, with square pixels.
            camera_to_world: (4, 4) in OpenCV's convention.
            table_colour: (3,) linear albedo of the table.
        """
        configure_camera(self.scene.camera, size, intrinsics, camera_to_world)
        self.table.active_material.node_tree.nodes[DIFFUSE_NODE].inputs["Color"].default_value = (*table_colour, 1)
        return self.render_frame(*size.tolist())

    def render_frame(self, width: int, height: int) -> np.ndarray:
        """Return (height, width, 4) premultiplied linear RGBA, top row first."""
        self.scene.render.resolution_x, self.scene.render.resolution_y = width, height
        self.scene.render.filepath = str(self.frame_path)
        try:
            bpy.ops.render.render(write_still=True)
        except RuntimeError:
            if self.scene.cycles.device == "CPU":
                raise
            # Many workers use one GPU's memory, and a driver may be too old for Cycles' kernels.
            self.scene.cycles.device, self.has_gpu_failed = "CPU", True
            bpy.ops.render.render(write_still=True)
        # The Python API exposes a render's pixels only through a file.
        image = bpy.data.images.load(str(self.frame_path))
        pixels = np.empty(4 * image.size[0] * image.size[1], np.float32)
        image.pixels.foreach_get(pixels)
        pixels = pixels.reshape(image.size[1], image.size[0], 4)[::-1]
        bpy.data.images.remove(image)
        return pixels


def configure_cycles(scene: Any, sample_count: int, thread_count: int, use_gpu: bool) -> None:
    """Configure Cycles for small, diffuse scenes."""
    render, cycles = scene.render, scene.cycles
    render.engine = "CYCLES"
    render.threads_mode, render.threads = "FIXED", thread_count
    render.use_persistent_data = render.film_transparent = True
    render.use_compositing = render.use_sequencer = False
    # EXR bypasses the view transform, whose default is not standard sRGB.
    output = render.image_settings
    output.file_format, output.color_mode, output.color_depth, output.exr_codec = "OPEN_EXR", "RGBA", "32", "NONE"
    cycles.device = "GPU" if use_gpu else "CPU"
    cycles.samples = sample_count
    cycles.max_bounces = cycles.diffuse_bounces = BOUNCE_COUNT
    cycles.use_adaptive_sampling = cycles.use_denoising = False
    if hasattr(cycles, "use_light_tree"):
        cycles.use_light_tree = False


def enable_gpu() -> bool:
    """Enable the devices of the first of `GPU_BACKENDS` that has any, and return whether there is one."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    supported_backends = [device_type[0] for device_type in preferences.get_device_types(bpy.context)]
    for backend in GPU_BACKENDS:
        devices = preferences.get_devices_for_type(backend) if backend in supported_backends else []
        if any(device.type == backend for device in devices):
            preferences.compute_device_type = backend
            for device in devices:
                device.use = device.type == backend
            return True
    return False


def add_object(name: str, data_block: Any) -> Any:
    """Link a mesh, light or camera `data_block` into the scene, and return its object."""
    scene_object = bpy.data.objects.new(name, data_block)
    bpy.context.scene.collection.objects.link(scene_object)
    return scene_object


def get_node_tree(data_block: Any) -> Any:
    """Return the node tree of a material or world. Before Blender 5, nodes must first be enabled."""
    if bpy.app.version < (5,):
        data_block.use_nodes = True
    return data_block.node_tree


def add_diffuse_mesh(name: str, vertices: np.ndarray, faces: np.ndarray) -> Any:
    """Add a Lambertian mesh directly from arrays, since Blender's importers use different axis conventions."""
    mesh = bpy.data.meshes.new(name)
    mesh.vertices.add(len(vertices))
    mesh.loops.add(faces.size)
    mesh.polygons.add(len(faces))
    mesh.vertices.foreach_set("co", vertices.ravel())
    mesh.loops.foreach_set("vertex_index", faces.ravel())
    mesh.polygons.foreach_set("loop_start", np.arange(0, faces.size, faces.shape[1], dtype=np.int32))
    if bpy.app.version < (3, 6):
        mesh.polygons.foreach_set("loop_total", np.full(len(faces), faces.shape[1], np.int32))
    mesh.update()
    mesh.materials.append(bpy.data.materials.new(name))
    tree = get_node_tree(mesh.materials[0])
    tree.nodes.clear()
    diffuse_node = tree.nodes.new("ShaderNodeBsdfDiffuse")
    diffuse_node.name = DIFFUSE_NODE
    tree.links.new(diffuse_node.outputs[0], tree.nodes.new("ShaderNodeOutputMaterial").inputs["Surface"])
    return add_object(name, mesh)


def add_dish(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, colours: np.ndarray) -> Any:
    """Add the dish, shaded with its (V, 3) vertex `normals` and linear `colours`."""
    dish = add_diffuse_mesh("dish", vertices, faces)
    # This correction is meant for bump maps, and darkens coarse meshes.
    if hasattr(dish.active_material.cycles, "use_bump_map_correction"):
        dish.active_material.cycles.use_bump_map_correction = False
    tree = dish.active_material.node_tree
    for socket_name, values in (("Color", colours), ("Normal", normals)):
        attribute_name = f"vertex {socket_name}"
        dish.data.attributes.new(attribute_name, "FLOAT_VECTOR", "POINT").data.foreach_set("vector", values.ravel())
        attribute_node = tree.nodes.new("ShaderNodeAttribute")
        attribute_node.attribute_name = attribute_name
        tree.links.new(attribute_node.outputs["Vector"], tree.nodes[DIFFUSE_NODE].inputs[socket_name])
    # The albedo is 1 for camera rays, so the image is the irradiance. Indirect rays use the vertex colours.
    albedo_node = tree.nodes.new("ShaderNodeVectorMath")
    albedo_node.name, albedo_node.operation = CAMERA_ALBEDO_NODE, "MAXIMUM"
    tree.links.new(tree.nodes[DIFFUSE_NODE].inputs["Color"].links[0].from_socket, albedo_node.inputs[0])
    tree.links.new(tree.nodes.new("ShaderNodeLightPath").outputs["Is Camera Ray"], albedo_node.inputs[1])
    tree.links.new(albedo_node.outputs["Vector"], tree.nodes[DIFFUSE_NODE].inputs["Color"])
    return dish


def add_table(centre: np.ndarray) -> Any:
    """Add a horizontal square that extends nearly to the horizon. It reflects light, but camera rays ignore it."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], np.float32) * TABLE_SIDE_M / 2
    table = add_diffuse_mesh("table", corners, np.arange(4, dtype=np.int32)[None])
    table.location, table.visible_camera = centre, False
    return table


def add_lights(sky: np.ndarray, lamp: np.ndarray, direction: np.ndarray, lamp_radius_rad: float) -> None:
    """Add a uniform sky and a distant lamp. Under an irradiance of 1, a surface renders as its albedo."""
    world = bpy.context.scene.world = bpy.data.worlds.new("sky")
    get_node_tree(world).nodes["Background"].inputs["Color"].default_value = (*sky, 1)
    world.cycles.sampling_method = "NONE"
    sun = bpy.data.lights.new("lamp", "SUN")
    sun.color, sun.energy, sun.angle = lamp / lamp.max(), np.pi * lamp.max(), 2 * lamp_radius_rad
    add_object("lamp", sun).rotation_euler = Vector(direction).to_track_quat("Z", "Y").to_euler()


def configure_camera(camera: Any, size: np.ndarray, intrinsics: np.ndarray, camera_to_world: np.ndarray) -> None:
    """Set the pose and intrinsics of Blender's `camera` from those of an OpenCV camera with square pixels."""
    width, height = size.tolist()
    camera_data = camera.data
    camera_data.type, camera_data.sensor_fit = "PERSP", "HORIZONTAL"
    camera_data.lens = camera_data.sensor_width * intrinsics[0, 0] / width
    camera_data.shift_x = ((width - 1) / 2 - intrinsics[0, 2]) / width
    camera_data.shift_y = (intrinsics[1, 2] - (height - 1) / 2) / width
    camera.matrix_world = Matrix((camera_to_world @ OPENCV_TO_BLENDER).tolist())


def serve_requests(worker_type: type[Worker] = Worker) -> None:
    """Dispatch requests to an instance of `worker_type` until stdin closes."""
    response_stream = os.fdopen(os.dup(1), "wb")
    # Blender's progress output would otherwise be interleaved with the responses.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory(prefix="foodscan-") as temporary_directory:
        worker = worker_type(Path(temporary_directory))
        for line in sys.stdin.buffer:
            arguments = dict(np.load(io.BytesIO(base64.b64decode(line))))
            method = getattr(worker, str(arguments.pop("request")))
            response = io.BytesIO()
            np.save(response, method(**arguments))
            response_stream.write(b"\n" + RESPONSE_PREFIX + base64.b64encode(response.getvalue()) + b"\n")
            response_stream.flush()


if __name__ == "__main__":
    try:
        serve_requests()
    except Exception:
        sys.exit(traceback.format_exc())  # Blender 3 would print the traceback to stdout, which is discarded.
