"""Resolves the colour of a UsdPreviewSurface shader network."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Usd, UsdShade

from foodscan.geometry.arrays import FloatArray
from foodscan.ingest.assets import resolve_asset
from foodscan.ingest.mesh_parts import Material, WrapMode
from foodscan.ingest.textures import TextureLoader

# An attribute's first time sample, or its default value if it has no samples.
TIME = Usd.TimeCode.EarliestTime()
_WRAP_MODES: dict[str, WrapMode] = {"clamp": "clamp", "black": "clamp", "mirror": "mirror"}


@dataclass(frozen=True)
class ColourSource:
    """A material, and the primvar that it reads."""

    material: Material = field(default_factory=Material)
    primvar_name: str = "displayColor"
    """The texture coordinates if the material has an image, and otherwise linear colours."""
    uv_transform: FloatArray = field(default_factory=lambda: np.eye(3))
    """(3, 3) affine transform of the texture coordinates."""


@dataclass(frozen=True)
class MaterialResolver:
    """Converts the materials of one stage."""

    directory: Path
    """Textures outside it are not read."""
    loader: TextureLoader

    def resolve_material(self, prim: Usd.Prim) -> ColourSource:
        """Return the diffuse colour of the material that is bound to `prim`, or its emission if that has the colour."""
        material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
        if not material:
            return ColourSource()
        surface, _, _ = material.ComputeSurfaceSource()
        if not surface or surface.GetShaderId() != "UsdPreviewSurface":
            self.loader.report_unreadable_colour(f"the material {material.GetPath()} has no UsdPreviewSurface shader")
            return ColourSource()
        for name in ("diffuseColor", "emissiveColor"):
            if shader := _get_connected_shader(surface, name):
                return self._resolve_shader(shader)
        colours = [_get_value(surface, name) for name in ("diffuseColor", "emissiveColor")]
        colour = max((np.array(colour) for colour in colours if colour is not None), key=np.any, default=None)
        return ColourSource(Material(colour))

    def _resolve_shader(self, shader: UsdShade.Shader) -> ColourSource:
        shader_id = shader.GetShaderId() or ""
        if shader_id.startswith("UsdPrimvarReader"):
            return ColourSource(primvar_name=_get_value(shader, "varname", "displayColor"))
        if shader_id != "UsdUVTexture" or (asset := _get_value(shader, "file")) is None:
            self.loader.report_unreadable_colour(f"the shader {shader.GetPath()} ({shader_id}) is not an image texture")
            return ColourSource()
        # USD resolves the path relative to the layer that contains it.
        resolved_path, directory = Path(asset.resolvedPath).resolve(), self.directory.resolve()
        is_inside = asset.resolvedPath and resolved_path.is_relative_to(directory)
        image = self.loader.load_file(asset.path, resolved_path if is_inside else resolve_asset(directory, asset.path))
        if image is None:
            return ColourSource()
        scale = _get_value(shader, "scale")
        wrap_s, wrap_t = (_WRAP_MODES.get(_get_value(shader, name), "repeat") for name in ("wrapS", "wrapT"))
        material = Material(None if scale is None else np.array(scale)[:3], image, (wrap_s, wrap_t))

        uv_transform, uv_shader = np.eye(3), _get_connected_shader(shader, "st")
        if uv_shader and uv_shader.GetShaderId() == "UsdTransform2d":
            angle = np.radians(_get_value(uv_shader, "rotation", 0))
            rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            uv_transform[:2, :2] = rotation * np.array(_get_value(uv_shader, "scale", 1))
            uv_transform[:2, 2] = _get_value(uv_shader, "translation", 0)
            uv_shader = _get_connected_shader(uv_shader, "in")
        return ColourSource(material, _get_value(uv_shader, "varname", "st") if uv_shader else "st", uv_transform)


def _find_source_attribute(shader: UsdShade.Shader, input_name: str) -> Usd.Attribute | None:
    """Return the attribute that supplies an input: its own, a material's interface input, or a shader's output."""
    shader_input = shader.GetInput(input_name)
    return next(iter(shader_input.GetValueProducingAttributes()), None) if shader_input else None


def _get_connected_shader(shader: UsdShade.Shader, input_name: str) -> UsdShade.Shader | None:
    attribute = _find_source_attribute(shader, input_name)
    return UsdShade.Shader(attribute.GetPrim()) if attribute and UsdShade.Output.IsOutput(attribute) else None


def _get_value(shader: UsdShade.Shader, input_name: str, default: Any = None) -> Any:
    attribute = _find_source_attribute(shader, input_name)
    value = attribute.Get(TIME) if attribute else None
    return default if value is None else value
