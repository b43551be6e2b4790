"""Comparison, replay, statistics, TensorBoard and plots."""
