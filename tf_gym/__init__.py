"""Thunderfield: energy-aware control of GPU clusters, as a Gymnasium environment."""
