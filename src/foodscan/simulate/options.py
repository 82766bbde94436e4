"""Simulation options, and the simulation.json that lets a later run continue with the same meals."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, model_validator

from foodscan.errors import UsageError
from foodscan.io.files import check_directory_is_empty, read_model, write_model
from foodscan.settings import Settings, validate_options
from foodscan.version import __version__

Category = Literal[
    "banana", "apple", "burger", "cake", "pizza", "orange", "rice", "donut", "hotdog", "muffin", "soup", "heap", "mixed"
]
PLATE_ONLY_CATEGORIES: tuple[Category, ...] = ("soup", "mixed")
POINT2VOLUME_CATEGORIES: tuple[Category, ...] = get_args(Category)[:10]
# The last three categories cover many dishes, so they are generated twice as often.
DEFAULT_CATEGORIES: tuple[Category, ...] = get_args(Category) + get_args(Category)[10:]

ScannerName = Literal["clean", "rough", "coarse", "turntable", "orbit", "still"]
RGBD_SCANNERS: tuple[ScannerName, ...] = ("turntable", "orbit", "still")

FaultName = Literal["support", "second_plate", "food_beside_plate", "missing_depth", "glare", "drift", "min_range"]

SIMULATION_FILE = "simulation.json"
# Far above any realistic count. Placement tests every meal against every plate.
MAX_PLATE_COUNT = 1000
# Ids are zero-padded to five digits, so that they sort numerically.
MAX_MEAL_COUNT = 100_000


class OutputModeError(UsageError):
    """The output directory contains raw scans where a dataset was requested, or the reverse."""


class MealOptions(Settings):
    """The options that, together with its index, determine a meal."""

    seed: int = 0
    categories: Annotated[tuple[Category, ...], Field(min_length=1)] = DEFAULT_CATEGORIES
    """Assigned to the meals in round-robin order."""
    plates: Annotated[int, Field(ge=0, le=MAX_PLATE_COUNT)] = 16
    """Size of the plate library. With 0, all food lies on the table."""
    alone: Annotated[float, Field(ge=0, le=1)] = 0.15
    """Probability that a food has no plate, unless its category requires one."""

    @model_validator(mode="after")
    def _check_plate_count(self) -> MealOptions:
        if not self.plates and (categories := sorted(set(self.categories) & set(PLATE_ONLY_CATEGORIES))):
            raise ValueError(
                f"`plates=0` is invalid, because {' and '.join(categories)} cannot be simulated without a plate. "
                "Increase `plates=`, or choose other `categories=`"
            )
        return self


class SimulationOptions(MealOptions):
    """The content of simulation.json: the meal options, the meal count and the output mode."""

    dishes: int = Field(32, ge=1, le=MAX_MEAL_COUNT)
    scanner: ScannerName | None = None
    """None if the output is a dataset, not raw scans."""
    faults: tuple[FaultName, ...] = Field((), exclude_if=lambda faults: not faults)
    """Each raw scan of a meal gets one of these."""
    foodscan_version: str = __version__

    @model_validator(mode="after")
    def _check_faults(self) -> SimulationOptions:
        if self.faults and self.scanner is None:
            raise ValueError("`faults=` applies only to raw scans. Call simulate_scans")
        if "drift" in self.faults and self.scanner in RGBD_SCANNERS:
            raise ValueError(
                f'`scanner="{self.scanner}"` writes no poses, so it cannot drift. Remove drift from `faults=`'
            )
        return self

    @property
    def meal_options(self) -> MealOptions:
        """The subset of the options that determines the meals."""
        return MealOptions(**{name: getattr(self, name) for name in MealOptions.model_fields})

    def save(self, directory: Path) -> None:
        """Write simulation.json in `directory`."""
        write_model(directory / SIMULATION_FILE, self)


def resolve_simulation_options(
    directory: Path, *, raw: bool, ignored_names: Collection[str] = (), **arguments: Any
) -> SimulationOptions:
    """Return the options for simulating into `directory`, which must be empty or an earlier simulation's output.

    Args:
        directory: The output directory. It need not exist.
        raw: Whether the output is raw scans, not a dataset.
        ignored_names: Entries that a directory without simulation.json may contain.
        **arguments: Fields of `SimulationOptions`. None selects the saved value, or else the default.

    Raises:
        UsageError: An argument is invalid, or conflicts with the content of `directory`.
    """
    overrides = {name: value for name, value in arguments.items() if value is not None}
    if unknown_names := overrides.keys() - SimulationOptions.model_fields.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    if "categories" in overrides:
        overrides["categories"] = _parse_names(overrides["categories"], {"point2volume": POINT2VOLUME_CATEGORIES})
    if "faults" in overrides:
        is_rgbd = overrides.get("scanner") in RGBD_SCANNERS
        all_faults = [name for name in get_args(FaultName) if not (is_rgbd and name == "drift")]
        overrides["faults"] = _parse_names(overrides["faults"], {"all": all_faults})
    if (directory / SIMULATION_FILE).is_file():
        return _merge_saved_options(directory, overrides, raw)

    check_directory_is_empty(directory, ignored_names=ignored_names, expected_content="the output of simulate")
    defaults: dict[str, Any] = {"scanner": "clean" if raw else None}
    if overrides.get("plates") == 0:
        defaults["categories"] = POINT2VOLUME_CATEGORIES
    return validate_options(SimulationOptions, defaults | overrides)


def _merge_saved_options(directory: Path, overrides: dict[str, Any], raw: bool) -> SimulationOptions:
    """Return the options saved in `directory`. Only `dishes` may differ in `overrides`, and it never decreases."""
    saved_options = read_model(directory / SIMULATION_FILE, SimulationOptions)
    if raw != (saved_options.scanner is not None):
        content, function_name = ("a dataset", "simulate_meals") if raw else ("raw scans", "simulate_scans")
        raise OutputModeError(f"{directory} contains {content}. Call {function_name}, or choose another directory.")
    if saved_options.foodscan_version != __version__:
        raise UsageError(
            f"{directory} was simulated by foodscan {saved_options.foodscan_version}, which generates other meals "
            f"than version {__version__}. Choose a new directory."
        )
    options = validate_options(SimulationOptions, dict(saved_options) | overrides)
    for name in sorted(overrides.keys() - {"dishes"}):
        if (saved_value := getattr(saved_options, name)) != getattr(options, name):
            if isinstance(saved_value, tuple):
                saved_value = ",".join(saved_value)
            literal = f'"{saved_value}"' if isinstance(saved_value, str) else saved_value
            raise UsageError(
                f"{directory} was simulated with `{name}={literal}`. Use that value, or choose another directory."
            )
    return options.model_copy(update={"dishes": max(options.dishes, saved_options.dishes)})


def _parse_names(names: str | Sequence[str], groups: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Split `names` at commas and spaces, ignoring case, and expand each key of `groups` to its members."""
    tokens = (names if isinstance(names, str) else " ".join(names)).lower().replace(",", " ").split()
    return tuple(name for token in tokens for name in groups.get(token, [token]))
