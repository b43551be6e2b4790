"""Fits of the simulator's own formulas to measurements."""
