"""The base class of all options, their validation, and KEY=VALUE overrides."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from foodscan.errors import UsageError


class Settings(BaseModel):
    """Typed, frozen options. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, use_attribute_docstrings=True
    )


def check_key(key: str, valid_keys: Sequence[str], prefix: str = "") -> None:
    """Raise `UsageError`, with the most similar of `valid_keys`, if `key` is unknown. `prefix` starts the message."""
    if key not in valid_keys:
        name = key.rpartition(".")[2].lower()
        same_name_keys = [valid_key for valid_key in valid_keys if valid_key.rpartition(".")[2] == name]
        suggestion = (same_name_keys or difflib.get_close_matches(key.lower(), valid_keys, 1, 0))[0]
        raise UsageError(f"{prefix}Unknown option {key}. Did you mean {suggestion}?")


def validate_options[Model: BaseModel](model: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """Return `values` as a `model`, or raise `UsageError` for the first invalid value. `prefix` starts the message."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{prefix}{format_validation_error(error)}.") from error


def format_validation_error(error: ValueError) -> str:
    """Return the first parsing or validation error as a clause, with its key and value where there are any."""
    if not isinstance(error, ValidationError):
        return str(error)
    details = error.errors()[0]
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    reason = details["msg"].removeprefix("Value error, ")
    if not key:
        return reason
    if details["type"] == "missing":
        return f"Missing key {key}"
    return f"Invalid value {details['input']!r} for {key}: {reason}"


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE `assignments`. A value is TOML, such as 8 or [30, 60], or else an unquoted string."""
    overrides = {}
    for assignment in assignments:
        key, separator, value = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise UsageError(f"--set expects KEY=VALUE, such as render.views=8, but received “{assignment}”.")
        try:
            overrides[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = value
    return overrides
