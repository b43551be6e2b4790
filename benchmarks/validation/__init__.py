"""The simulator against public measurements. `python -m benchmarks.validation` runs it all."""
