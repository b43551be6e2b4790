"""Regenerates docs/results.md."""
