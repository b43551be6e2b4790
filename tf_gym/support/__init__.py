"""Errors, atomic files and compilation: what every other package needs."""
