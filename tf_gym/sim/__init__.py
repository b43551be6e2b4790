"""Compiled physics: power, collectives, link sharing and the event loop."""
