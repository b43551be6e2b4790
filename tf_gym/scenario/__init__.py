"""Frozen, validated settings, the catalogues and the presets."""
