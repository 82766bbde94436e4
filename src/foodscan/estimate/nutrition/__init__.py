"""Converts a food's name and volume to mass, energy, protein, fat and carbohydrate."""

from foodscan.estimate.nutrition.database import Pantry
from foodscan.estimate.nutrition.records import Food, NutrientValues

__all__ = ["Food", "NutrientValues", "Pantry"]
