"""Timing the Numba backend beside the bare oneDNN call, and beside the limits of the machine."""

from layoutkit.bench.families import FAMILIES, Family, Trial
from layoutkit.bench.measuring import Measurement, Standing, measure
from layoutkit.bench.system import describe_system
from layoutkit.bench.timing import race

__all__ = ["FAMILIES", "Family", "Measurement", "Standing", "Trial", "describe_system", "measure", "race"]
