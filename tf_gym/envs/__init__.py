"""Observation, action and reward, and the fronts that serve them."""
