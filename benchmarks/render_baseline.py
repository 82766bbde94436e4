"""A Blender worker that path traces the complete scene, including the textured table, as the baseline of render.py."""

import runpy
import time
from pathlib import Path

import bpy
import numpy as np

worker = runpy.run_path(str(Path(__file__).parents[1] / "blender" / "worker.py"))


class BaselineWorker(worker["Worker"]):
    def load_scene(self, **arguments):
        """Build the worker's scene, but with the table and the dish's albedo visible to camera rays."""
        super().load_scene(**arguments)
        self.table.visible_camera = True
        tree = self.dish.active_material.node_tree
        vertex_colours = tree.nodes[worker["CAMERA_ALBEDO_NODE"]].inputs[0].links[0].from_socket
        tree.links.new(vertex_colours, tree.nodes[worker["DIFFUSE_NODE"]].inputs["Color"])
        return True

    def get_cpu_s(self):
        return time.process_time()

    def set_table_texture(self, rgba, size_m, angle_rad, offset):
        """Tile the table with a texture, as `rendering.backgrounds.TableTexture` specifies."""
        image = bpy.data.images.new("table", rgba.shape[1], rgba.shape[0], float_buffer=True)
        image.pixels.foreach_set(rgba.ravel())
        tree = self.table.active_material.node_tree
        node_types = ("ShaderNodeNewGeometry", "ShaderNodeMapping", "ShaderNodeTexImage")
        geometry, mapping, texture = (tree.nodes.new(node_type) for node_type in node_types)
        texture.image, texture.extension = image, "MIRROR"
        mapping.inputs["Scale"].default_value = [1 / size_m] * 3
        mapping.inputs["Rotation"].default_value = 0, 0, angle_rad
        mapping.inputs["Location"].default_value = *offset, 0
        tree.links.new(geometry.outputs["Position"], mapping.inputs["Vector"])
        tree.links.new(mapping.outputs[0], texture.inputs["Vector"])
        tree.links.new(texture.outputs["Color"], tree.nodes[worker["DIFFUSE_NODE"]].inputs["Color"])
        return True

    def use_blenderproc_defaults(self):
        """Apply the settings of BlenderProc 2.8's `bproc.init()`, except its tone curve and thread count."""
        scene, cycles = self.scene, self.scene.cycles
        scene.world.cycles.sampling_method = "AUTOMATIC"
        cycles.samples, cycles.use_adaptive_sampling, cycles.adaptive_threshold = 1024, True, 0.01
        cycles.glossy_bounces = cycles.transmission_bounces = cycles.volume_bounces = 0
        cycles.debug_use_spatial_splits, cycles.use_denoising = True, False
        bpy.context.view_layer.use_pass_normal = bpy.context.view_layer.use_pass_diffuse_color = True
        self.add_compositor_node("CompositorNodeDenoise", Image="Image", Normal="Normal", Albedo="DiffCol")
        return True

    def use_reference_settings(self, sample_count):
        cycles = self.scene.cycles
        cycles.samples, cycles.use_denoising, cycles.seed = int(sample_count), False, 1
        return True

    def use_depth_pass(self):
        self.use_reference_settings(1)
        bpy.context.view_layer.use_pass_z = True
        self.add_compositor_node("CompositorNodeSetAlpha", Image="Depth")
        return True

    def add_compositor_node(self, node_type, **passes_by_input):
        """Make the output image that of a new node, whose inputs are the named render passes."""
        self.scene.use_nodes = self.scene.render.use_compositing = True
        tree = self.scene.node_tree
        node = tree.nodes.new(node_type)
        tree.links.new(node.outputs[0], tree.nodes["Composite"].inputs["Image"])
        for input_name, pass_name in passes_by_input.items():
            tree.links.new(tree.nodes["Render Layers"].outputs[pass_name], node.inputs[input_name])

    def render_scene(self, size, intrinsics, camera_to_world):
        """Return the (height, width, 3) linear RGB image of the complete scene."""
        worker["configure_camera"](self.scene.camera, size, intrinsics, camera_to_world)
        return np.ascontiguousarray(self.render_frame(*size.tolist())[..., :3])


if __name__ == "__main__":
    worker["serve_requests"](BaselineWorker)
