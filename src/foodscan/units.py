"""Length units, up axes and conversion factors."""

from typing import Literal

MM_PER_M = 1e3
CM3_PER_M3 = 1e6

Units = Literal["m", "cm", "mm", "0.1mm", "in"]
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "0.1mm": 0.0001, "in": 0.0254}

# The unit vector for each value of the `up` column, such as "+y".
UP_AXES = {
    f"{sign}{axis}": [float(f"{sign}{int(axis == component)}") for component in "xyz"]
    for axis in "xyz"
    for sign in "+-"
}
