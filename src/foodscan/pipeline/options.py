"""The options of every stage, from a TOML file and from overrides by dotted key."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from foodscan.calibration.scale import CalibrationOptions
from foodscan.dataset.splits import SplitOptions
from foodscan.errors import UsageError
from foodscan.fusion.options import FusionOptions
from foodscan.measurement.options import GeometryOptions
from foodscan.paths import get_bundled_directory
from foodscan.rendering.options import BUILT_IN_BACKGROUNDS, RenderOptions, SampleOptions
from foodscan.settings import Settings, check_key, validate_options


class PipelineOptions(Settings):
    """The options of a pipeline, with one section for each subsystem."""

    seed: int = 0
    """Seeds the splits, cameras, backgrounds and samples."""
    fusion: FusionOptions = FusionOptions()
    calibration: CalibrationOptions = CalibrationOptions()
    geometry: GeometryOptions = GeometryOptions()
    render: RenderOptions = RenderOptions()
    sample: SampleOptions = SampleOptions()
    split: SplitOptions = SplitOptions()


def resolve_options(
    saved_options: Mapping[str, Any] | None, pipeline: str | Path | None, overrides: Mapping[str, Any] | None
) -> PipelineOptions:
    """Return the validated options of a run.

    Args:
        saved_options: The dataset's options, or None for a new dataset.
        pipeline: The name of a built-in pipeline, or a TOML file. It replaces `saved_options`.
        overrides: Values by dotted key, such as "render.views", applied last.
    """
    if pipeline is not None or saved_options is None:
        values = _read_pipeline(pipeline or "default")
    else:
        values = {name: dict(value) if isinstance(value, dict) else value for name, value in saved_options.items()}
    for key, value in (overrides or {}).items():
        check_key(key, list_option_keys())
        if key == "render.backgrounds":
            value = _resolve_backgrounds(value, Path.cwd())
        section, _, name = key.rpartition(".")
        section_values = values.setdefault(section, {}) if section else values
        section_values[name] = _normalise_case(name, value)
    return validate_options(PipelineOptions, values)


def list_option_keys() -> list[str]:
    """Return the dotted key of every option."""
    keys = []
    for name, field in PipelineOptions.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{option_name}" for option_name in type(field.default).model_fields]
        else:
            keys.append(name)
    return keys


def _read_pipeline(pipeline: str | Path) -> dict[str, Any]:
    """Return the validated values of a built-in pipeline or a TOML file."""
    path = _find_pipeline_file(pipeline)
    values = _parse_toml_file(path)
    for section, section_values in values.items():
        if isinstance(section_values, dict):
            for name in section_values:
                check_key(f"{section}.{name}", list_option_keys(), f"{path}: ")
            values[section] = {name: _normalise_case(name, value) for name, value in section_values.items()}
        else:
            check_key(section, list_option_keys(), f"{path}: ")
    validate_options(PipelineOptions, values, f"{path}: ")
    if "backgrounds" in values.get("render", {}):
        values["render"]["backgrounds"] = _resolve_backgrounds(values["render"]["backgrounds"], path.parent)
    return values


def _find_pipeline_file(pipeline: str | Path) -> Path:
    built_in_paths = {path.stem: path for path in sorted(get_bundled_directory("pipelines").glob("*.toml"))}
    path = built_in_paths.get(str(pipeline).lower(), Path(pipeline))
    if not path.is_file():
        raise UsageError(
            f"Unknown pipeline “{pipeline}”. Set `pipeline=` to a TOML file, or to one of {', '.join(built_in_paths)}."
        )
    return path


def _parse_toml_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML in UTF-8 ({error}). Start from a copy of default.toml. Use decimal points in "
            "numbers, straight quotes around strings, and forward slashes in paths. Replace any no-break spaces."
        ) from error


def _normalise_case(name: str, value: object) -> object:
    """Lower-case a string option. All of them are lower-case keywords, except `backgrounds`, which may be a path."""
    return value.strip().lower() if isinstance(value, str) and name != "backgrounds" else value


def _resolve_backgrounds(value: object, base_directory: Path) -> str:
    """Return a built-in background's name, or an absolute path: a later run may have another working directory."""
    directory, keyword = base_directory / Path(str(value)).expanduser(), str(value).lower()
    is_built_in = keyword in BUILT_IN_BACKGROUNDS and (keyword == value or not directory.is_dir())
    return keyword if is_built_in else str(directory.resolve())
