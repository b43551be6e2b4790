"""Measurements of the companion systems, for docs/companions.md."""
