"""Tolerances, and reports that say where two results differ and why. Values are read by NumPy alone."""
