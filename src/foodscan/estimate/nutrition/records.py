"""Nutrient table entries, densities, and the nutrient values of a portion."""

from dataclasses import dataclass

from pydantic import BaseModel

NUTRIENT_NAMES = ("energy_kcal", "protein_g", "fat_g", "carbohydrate_g")


@dataclass(frozen=True)
class HouseholdMeasure:
    """A measure such as `0.5 cup, sliced`, and the mass of its edible part."""

    text: str
    mass_g: float


@dataclass(frozen=True)
class TableEntry:
    """One food in a nutrient table."""

    description: str
    source: str
    """The table, and the food's id in it."""
    nutrients_per_100_g: dict[str, float]
    """Keyed by those of `NUTRIENT_NAMES` that the table provides."""
    usda_ids: tuple[int, ...] = ()
    """The food's NDB number, FDC id and food code, where it has them."""
    measures: tuple[HouseholdMeasure, ...] = ()


@dataclass(frozen=True)
class Density:
    """The bulk density of a food as served: edible mass per volume, including the air between pieces."""

    g_cm3: float | None
    source: str
    """How the value was derived, or why it is unknown."""


class NutrientValues(BaseModel):
    """The mass and nutrients of a portion. None means unknown."""

    entry: str
    """The table's description of the food."""
    source: str
    """The table, and the food's id in it."""
    density_g_cm3: float | None
    density_source: str
    """How the density was derived, or why it is unknown."""
    mass_g: float | None
    """The mass of the edible part."""
    energy_kcal: float | None = None
    protein_g: float | None = None
    fat_g: float | None = None
    carbohydrate_g: float | None = None


@dataclass(frozen=True)
class Food:
    """A table entry with its best available density."""

    entry: TableEntry
    density: Density

    def portion(self, volume_cm3: float) -> NutrientValues:
        """Return the mass and nutrients of `volume_cm3` of this food."""
        mass_g, nutrients = None, {}
        if self.density.g_cm3 is not None:
            mass_g = volume_cm3 * self.density.g_cm3
            nutrients = {name: mass_g * amount / 100 for name, amount in self.entry.nutrients_per_100_g.items()}
        return NutrientValues(
            entry=self.entry.description,
            source=self.entry.source,
            density_g_cm3=self.density.g_cm3,
            density_source=self.density.source,
            mass_g=mass_g,
            **nutrients,
        )
