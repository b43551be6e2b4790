"""Operators' files to traces and scenario settings."""
