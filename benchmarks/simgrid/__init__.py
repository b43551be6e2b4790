"""Checks of link sharing, iteration times and speed against SimGrid."""
